// Package nodetest builds a node and its pods out of network namespaces, and
// checks traffic capture by making connections and seeing where they land.
//
// The node is a namespace too, so the machine's own network is never touched, and
// nothing has a way out. It needs Linux and root: without root a test is skipped,
// or fails if CI=true. Everything is released when its test ends.
package nodetest
