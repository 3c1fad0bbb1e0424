package admit

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// bytesMoved returns how much a TCP connection has carried both ways, or 0 if
// that is unknown. It asks the kernel, because wrapping the connection to count
// would stop grpc-go from pooling its read buffer.
func bytesMoved(conn net.Conn) (moved uint64) {
	sc, ok := conn.(syscall.Conn)
	if !ok {
		return 0
	}
	raw, err := sc.SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Control(func(fd uintptr) { // it fails once the connection is closed
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			moved = info.Bytes_received + info.Bytes_acked
		}
	})
	return moved
}
