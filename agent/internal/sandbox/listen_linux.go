package sandbox

import (
	"encoding/binary"
	"fmt"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Listening returns the TCP ports on which something listens, in either family.
// Its cost does not grow with the number of connections.
func (n *Netns) Listening() (ports []uint16, err error) {
	const requestSize, listenState, portOffset = 56, 10, 4
	err = n.Do(func() error {
		conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
		if err != nil {
			return err
		}
		defer conn.Close()
		for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
			request := make([]byte, requestSize)
			request[0], request[1] = family, unix.IPPROTO_TCP
			binary.NativeEndian.PutUint32(request[4:], 1<<listenState)
			sockets, err := conn.Execute(netlink.Message{
				Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | netlink.Dump},
				Data:   request,
			})
			if err != nil {
				return err
			}
			for _, s := range sockets {
				if len(s.Data) >= portOffset+2 {
					ports = append(ports, binary.BigEndian.Uint16(s.Data[portOffset:]))
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list the listeners in %v: %w", n.id, err)
	}
	return ports, nil
}
