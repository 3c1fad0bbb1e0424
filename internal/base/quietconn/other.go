//go:build !linux || race

package quietconn

import "net"

// Wrap returns conn. The race detector learns from the usual calls that a write precedes its read.
func Wrap(conn net.Conn) net.Conn { return conn }
