// Package quietconn reads and writes a socket without telling Go's scheduler of each system call.
//
// The calls never block, so the scheduler has nothing to do about them. Yet the first after an idle
// moment wakes its monitor thread, which then polls every 20 µs, at a tenth of the cost of a push.
package quietconn
