package sandbox

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A Socket is a TCP socket of either family.
type Socket struct {
	Port, PeerPort uint16
	Mark           uint32
}

// Listening reports whether something listens on each of the TCP ports, in either
// family. Its cost does not grow with the number of connections.
func (n *Netns) Listening(ports ...uint16) (bool, error) {
	missing := slices.Clone(ports)
	return n.findSocket(1<<netlink.TCP_LISTEN, func(s Socket) bool {
		missing = slices.DeleteFunc(missing, func(port uint16) bool { return port == s.Port })
		return len(missing) == 0
	})
}

// HasConnection reports whether a TCP connection that has not ended passes the test.
func (n *Netns) HasConnection(test func(Socket) bool) (bool, error) {
	return n.findSocket(^uint32(1<<netlink.TCP_LISTEN|1<<netlink.TCP_TIME_WAIT|1<<netlink.TCP_CLOSE), test)
}

// findSocket tests the sockets that are in one of the states, and keeps none in memory.
func (n *Netns) findSocket(states uint32, test func(Socket) bool) (found bool, err error) {
	const requestSize = 56 // of an inet_diag_req_v2
	err = n.Do(func() error {
		for _, family := range []byte{unix.AF_INET6, unix.AF_INET} {
			data := make([]byte, requestSize)
			data[0], data[1] = family, unix.IPPROTO_TCP
			binary.NativeEndian.PutUint32(data[4:], states)
			request := nl.NewNetlinkRequest(unix.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
			request.AddRawData(data)
			err := request.ExecuteIter(unix.NETLINK_SOCK_DIAG, unix.SOCK_DIAG_BY_FAMILY, func(message []byte) bool {
				found = test(parseSocket(message))
				return !found
			})
			if found || err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return false, fmt.Errorf("list the sockets in %v: %w", n.id, err)
	}
	return found, nil
}

// parseSocket reads an inet_diag_msg and the attributes after it.
func parseSocket(message []byte) Socket {
	const size = 72
	if len(message) < size {
		return Socket{}
	}
	s := Socket{Port: binary.BigEndian.Uint16(message[4:]), PeerPort: binary.BigEndian.Uint16(message[6:])}
	attrs, _ := nl.ParseRouteAttr(message[size:]) // without them it has no mark
	for _, a := range attrs {
		if a.Attr.Type == netlink.INET_DIAG_MARK && len(a.Value) == 4 {
			s.Mark = binary.NativeEndian.Uint32(a.Value)
		}
	}
	return s
}
