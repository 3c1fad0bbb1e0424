package nodetest

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// longTimeout is how long anything that should happen may take.
const longTimeout = 20 * time.Second

// A Socket says who owns a socket and how it is set up. The zero value is root's.
type Socket struct {
	UID, GID, Mark int
	// Transparent lets it use addresses that the namespace does not have.
	Transparent bool
}

// A Landing is a listener's account of a connection or a datagram.
type Landing struct {
	// Listener is its name and port, such as "pod:15001".
	Listener string
	// Destination is where a TCP connection was bound before any redirect.
	Source, Destination netip.AddrPort
}

// as runs f in the namespace with s's owner. Only the thread's file system IDs
// change, which are what a socket takes, so privileges remain.
func (n *Netns) as(s Socket, f func() error) error {
	return n.Do(func() error {
		if err := errors.Join(unix.Setfsgid(s.GID), unix.Setfsuid(s.UID)); err != nil {
			return err
		}
		return f()
	})
}

// bind calls open again, for at most limit, while its port is in use. A socket that
// this process has closed lives on in any child that another test has forked, until that one execs.
func bind[T any](limit time.Duration, open func() (T, error)) (T, error) {
	for deadline := time.Now().Add(limit); ; time.Sleep(10 * time.Millisecond) {
		if socket, err := open(); !errors.Is(err, unix.EADDRINUSE) || time.Now().After(deadline) {
			return socket, err
		}
	}
}

func (s Socket) control(_, _ string, raw syscall.RawConn) error {
	var err error
	controlErr := raw.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, s.Mark)
		if s.Transparent {
			// This sets it for IPv6 too.
			err = errors.Join(err, unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1))
		}
	})
	return errors.Join(controlErr, err)
}

// Serve listens on a TCP port in both families. It tells each client its Landing,
// and then echoes.
func (n *Netns) Serve(t testing.TB, name string, s Socket, port uint16) {
	t.Helper()
	listeners, err := n.listen(fmt.Sprintf("%s:%d", name, port), s, port)
	for _, l := range listeners {
		t.Cleanup(func() { l.Close() })
	}
	must(t, err)
}

// listen returns the listeners that it opened, even with an error.
func (n *Netns) listen(name string, s Socket, port uint16) (listeners []net.Listener, err error) {
	err = n.as(s, func() error {
		for _, network := range []string{"tcp4", "tcp6"} {
			config := net.ListenConfig{Control: s.control}
			config.SetMultipathTCP(false)
			// Briefly, since a test may hold the port in order to make a proxy fail.
			listener, err := bind(250*time.Millisecond, func() (net.Listener, error) {
				return config.Listen(context.Background(), network, fmt.Sprintf(":%d", port))
			})
			if err != nil {
				return err
			}
			listeners = append(listeners, listener)
			go func() {
				for {
					conn, err := listener.Accept()
					if err != nil {
						return
					}
					go answer(conn.(*net.TCPConn), name)
				}
			}()
		}
		return nil
	})
	return listeners, err
}

func answer(conn *net.TCPConn, listener string) {
	defer conn.Close()
	text, _ := json.Marshal(Landing{listener, addrPort(conn.RemoteAddr()), originalDestination(conn)})
	if _, err := conn.Write(text); err == nil {
		// Not splice, which would keep pipes open.
		_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
	}
}

func addrPort(a net.Addr) netip.AddrPort { return netip.MustParseAddrPort(a.String()) }

// originalDestination asks conntrack, as a proxy does, or else the socket.
func originalDestination(conn *net.TCPConn) netip.AddrPort {
	result := addrPort(conn.LocalAddr())
	level, from, to := unix.SOL_IP, 4, 8
	if result.Addr().Is6() {
		level, from, to = unix.SOL_IPV6, 8, 24
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return result
	}
	_ = raw.Control(func(fd uintptr) {
		var sockaddr [unix.SizeofSockaddrInet6]byte
		size := uint32(len(sockaddr))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, uintptr(level), unix.SO_ORIGINAL_DST,
			uintptr(unsafe.Pointer(&sockaddr)), uintptr(unsafe.Pointer(&size)), 0)
		if addr, _ := netip.AddrFromSlice(sockaddr[from:to]); errno == 0 {
			result = netip.AddrPortFrom(addr, binary.BigEndian.Uint16(sockaddr[2:]))
		}
	})
	return result
}

// ServeUDP answers each datagram to a port of these addresses with its Landing.
func (n *Netns) ServeUDP(t testing.TB, name string, s Socket, port uint16, addrs Pair) {
	t.Helper()
	for _, addr := range addrs {
		var conn net.PacketConn
		must(t, n.as(s, func() (err error) {
			config := net.ListenConfig{Control: s.control}
			conn, err = config.ListenPacket(context.Background(), "udp", netip.AddrPortFrom(addr, port).String())
			return err
		}))
		t.Cleanup(func() { conn.Close() })
		go func() {
			for {
				_, source, err := conn.ReadFrom(make([]byte, 1))
				if err != nil {
					return
				}
				text, _ := json.Marshal(Landing{Listener: fmt.Sprintf("%s:%d", name, port), Source: addrPort(source)})
				_, _ = conn.WriteTo(text, source)
			}
		}()
	}
}

// A Call is a connection to make, or a datagram to send.
type Call struct {
	Socket
	UDP bool
	// From may lack its address, its port or both.
	From, To netip.AddrPort
	// Timeout is for a call that should get no answer. By default it is generous.
	Timeout time.Duration
}

// Dial makes a call to a listener of this package. The caller closes the connection.
func (n *Netns) Dial(c Call) (net.Conn, Landing, error) {
	if c.Timeout == 0 {
		c.Timeout = longTimeout
	}
	dialer := net.Dialer{Control: c.control, Timeout: c.Timeout, LocalAddr: net.TCPAddrFromAddrPort(c.From)}
	if c.UDP {
		dialer.LocalAddr = net.UDPAddrFromAddrPort(c.From)
	}
	var conn net.Conn
	err := n.as(c.Socket, func() (err error) {
		conn, err = bind(c.Timeout, func() (net.Conn, error) { return dialer.Dial(dialer.LocalAddr.Network(), c.To.String()) })
		return err
	})
	if err != nil {
		return nil, Landing{}, err
	}
	err = conn.SetDeadline(time.Now().Add(c.Timeout))
	if err == nil && c.UDP {
		_, err = conn.Write([]byte{0})
	}
	var landing Landing
	if err == nil {
		err = json.NewDecoder(conn).Decode(&landing)
	}
	if err != nil {
		conn.Close()
		return nil, Landing{}, err
	}
	return conn, landing, nil
}

// Echo checks that a TCP connection from Dial still carries data both ways.
func Echo(conn net.Conn) error {
	if err := conn.SetDeadline(time.Now().Add(longTimeout)); err != nil {
		return err
	}
	if _, err := conn.Write([]byte{1}); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, 1))
	return err
}
