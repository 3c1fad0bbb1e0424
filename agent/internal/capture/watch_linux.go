package capture

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
)

// A watch is the descriptors through which a namespace can be asked, from any thread
// and in a few system calls, whether it has changed. No goroutine waits on them, so
// a pod that keeps changing its own namespace costs one reading of it a period.
//
// The nftables generation would not do in place of announcements: the kernel advances it
// before a transaction's last effects, such as a chain's new policy, can be read.
type watch struct {
	// announcements are the sockets that hear of nftables and of routing.
	announcements [2]unix.PollFd
	diag          int
	// ipv6Switch is not announced while lo is down. It is -1 if the kernel lacks IPv6.
	ipv6Switch int
	ipv6Off    byte
}

const (
	routingGroups = 1<<(unix.RTNLGRP_LINK-1) |
		1<<(unix.RTNLGRP_IPV4_IFADDR-1) | 1<<(unix.RTNLGRP_IPV4_ROUTE-1) | 1<<(unix.RTNLGRP_IPV4_RULE-1) |
		1<<(unix.RTNLGRP_IPV6_IFADDR-1) | 1<<(unix.RTNLGRP_IPV6_ROUTE-1) | 1<<(unix.RTNLGRP_IPV6_RULE-1)
	// maxDiscards is more than a socket's buffer holds.
	maxDiscards = 64
)

func openWatch(ns *sandbox.Netns) (*watch, error) {
	w := &watch{}
	err := ns.Do(func() error {
		nft, nftErr := openNetlink(unix.NETLINK_NETFILTER, 1<<(unix.NFNLGRP_NFTABLES-1))
		route, routeErr := openNetlink(unix.NETLINK_ROUTE, routingGroups)
		diag, diagErr := openNetlink(unix.NETLINK_SOCK_DIAG, 0)
		ipv6Switch, err := unix.Open(ipv6SwitchPath, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if errors.Is(err, unix.ENOENT) {
			err = nil
		}
		w.announcements = [2]unix.PollFd{{Fd: int32(nft), Events: unix.POLLIN}, {Fd: int32(route), Events: unix.POLLIN}}
		w.diag, w.ipv6Switch = diag, ipv6Switch
		if err = errors.Join(nftErr, routeErr, diagErr, err); err != nil {
			w.close()
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("listen for changes in %v: %w", ns.ID(), err)
	}
	w.changed()
	return w, nil
}

// openNetlink returns -1 if it made no socket. The buffer is the least that the kernel
// allows, since an overflow says all that is needed.
func openNetlink(protocol int, groups uint32) (int, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return -1, err
	}
	return fd, errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 0),
		unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}))
}

func (w *watch) close() {
	closeLater(func() {
		for _, fd := range []int{int(w.announcements[0].Fd), int(w.announcements[1].Fd), w.diag, w.ipv6Switch} {
			if fd >= 0 {
				unix.Close(fd)
			}
		}
	})
}

// changed reports whether the namespace may have changed since the last call.
func (w *watch) changed() bool {
	var buf [1]byte
	ready, err := unix.Poll(w.announcements[:], 0)
	changed := ready != 0 || err != nil
	for _, socket := range w.announcements {
		for i := 0; changed && i < maxDiscards; i++ {
			if _, err := unix.Read(int(socket.Fd), buf[:]); errors.Is(err, unix.EAGAIN) {
				break
			}
		}
	}
	if w.ipv6Switch >= 0 {
		_, err := unix.Pread(w.ipv6Switch, buf[:], 0)
		changed, w.ipv6Off = changed || err != nil || buf[0] != w.ipv6Off, buf[0]
	}
	return changed
}

// findsListener looks up the socket that would accept a connection to 127.0.0.1. Listing
// the listeners instead goes through those of every namespace on the node.
func (w *watch) findsListener(port uint16) bool {
	// A header and an inet_diag_req_v2. The answer is a header and an inet_diag_msg.
	const size, portAt, addressAt, cookieAt, stateAt = 72, 24, 28, 64, 17
	var buf [size]byte
	binary.NativeEndian.PutUint32(buf[0:], size)
	binary.NativeEndian.PutUint16(buf[4:], unix.SOCK_DIAG_BY_FAMILY)
	binary.NativeEndian.PutUint16(buf[6:], unix.NLM_F_REQUEST)
	buf[unix.NLMSG_HDRLEN], buf[unix.NLMSG_HDRLEN+1] = unix.AF_INET, unix.IPPROTO_TCP
	binary.BigEndian.PutUint16(buf[portAt:], port)
	*(*[4]byte)(buf[addressAt:]) = ipv4.localhost.As4()
	binary.NativeEndian.PutUint64(buf[cookieAt:], ^uint64(0))
	if _, err := unix.Write(w.diag, buf[:]); err != nil {
		return false
	}
	n, _ := unix.Read(w.diag, buf[:]) // the kernel has answered by the time that the write returns
	return n == size && binary.NativeEndian.Uint16(buf[4:]) == unix.SOCK_DIAG_BY_FAMILY && buf[stateAt] == unix.BPF_TCP_LISTEN
}
