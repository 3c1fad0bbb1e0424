package kube

import (
	"net"
	"syscall"
	"time"
)

// sleepWithoutWakeups sleeps, and keeps what arrives meanwhile from waking Go's poller.
func sleepWithoutWakeups(conn net.Conn, d time.Duration) {
	setLowWater(conn, bulkRead)
	defer setLowWater(conn, 1)
	time.Sleep(d)
}

// setLowWater fails only for a socket that is closed or lacks the option.
func setLowWater(conn net.Conn, bytes int) {
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes) })
		}
	}
}
