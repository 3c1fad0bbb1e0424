package fleet

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"runtime"
	"time"
)

const dialTimeout = 5 * time.Second

// dial connects to loopback from an address of the node's own, since servers limit
// what one address may do. Only Linux has more than one there.
func dial(ctx context.Context, addr string, node int) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout, KeepAlive: -1}
	if to, _ := netip.ParseAddrPort(addr); runtime.GOOS == "linux" && to.Addr().Is4() && to.Addr().IsLoopback() {
		dialer.LocalAddr = &net.TCPAddr{IP: net.IPv4(127, 1+byte(node>>16), byte(node>>8), byte(node))}
	}
	return dialer.DialContext(ctx, "tcp", addr)
}

// A socket is a client's connection of the moment, with buffers that outlast it. They lie
// beneath TLS, which would otherwise make a system call for each record.
type socket struct {
	net.Conn
	in  *bufio.Reader
	out *bufio.Writer
}

func newSocket(bufferSize int) *socket {
	return &socket{in: bufio.NewReaderSize(nil, bufferSize), out: bufio.NewWriterSize(nil, bufferSize)}
}

// attach takes a new connection, and returns what a stream reads and writes. A nil config means plaintext.
func (s *socket) attach(conn net.Conn, config *tls.Config) transport {
	s.Conn = conn
	s.in.Reset(conn)
	s.out.Reset(conn)
	if config == nil {
		return transport{s.in, s.out, s.out.Flush}
	}
	secured := tls.Client(s, config)
	// Frames that are written together share records.
	records := bufio.NewWriterSize(secured, min(frameSize, s.out.Size()))
	return transport{secured, records, func() error { return errors.Join(records.Flush(), s.out.Flush()) }}
}

// Read first sends what TLS's handshake has written.
func (s *socket) Read(b []byte) (int, error) {
	if err := s.out.Flush(); err != nil {
		return 0, err
	}
	return s.in.Read(b)
}

func (s *socket) Write(b []byte) (int, error) { return s.out.Write(b) }

// A transport sends nothing that is written to it until flush.
type transport struct {
	io.Reader
	io.Writer
	flush func() error
}
