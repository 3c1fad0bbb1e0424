package sandbox

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Listening reports whether something listens on each of the TCP ports, in either
// family. Its cost does not grow with the number of connections.
func (n *Netns) Listening(ports ...uint16) (bool, error) {
	const requestSize, listenState, portOffset = 56, 10, 4
	missing := slices.Clone(ports)
	err := n.Do(func() error {
		conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
		if err != nil {
			return err
		}
		defer conn.Close()
		for _, family := range []byte{unix.AF_INET6, unix.AF_INET} {
			if len(missing) == 0 {
				break
			}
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
					missing = slices.DeleteFunc(missing, func(port uint16) bool { return port == binary.BigEndian.Uint16(s.Data[portOffset:]) })
				}
			}
		}
		return nil
	})
	if err != nil {
		return false, fmt.Errorf("list the listeners in %v: %w", n.id, err)
	}
	return len(missing) == 0, nil
}
