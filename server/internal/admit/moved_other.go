//go:build !linux

package admit

import "net"

// bytesMoved is unknown here, so a place is held for checkEvery at most.
func bytesMoved(net.Conn) uint64 { return 0 }
