package server

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/fair"
	"github.com/ambit-mesh/ambit/internal/base/quietconn"
)

const (
	// A connection with no call is closed after idleTimeout, or once maxIdleConns are newer.
	idleTimeout  = 45 * time.Second
	maxIdleConns = 8192
	// spareFiles are the file descriptors that are left for HTTP, the API server and manifests.
	spareFiles = 1024
)

// maxSockets allows each stream a second connection, as ztunnel has for certificates.
func maxSockets(streams int) int {
	files := openFileLimit()
	return min(2*min(streams, files)+preauthLimits.Conns, max(files-spareFiles, files/4))
}

// A socketListener returns connections of type *socket. Closing it closes those that have never
// had a call, since gRPC cannot stop before each handshake has ended.
type socketListener struct {
	net.Listener
	server *Server
	ctx    context.Context
	cancel context.CancelFunc
}

func (s *Server) newSocketListener(l net.Listener) socketListener {
	ctx, cancel := context.WithCancel(context.Background())
	return socketListener{l, s, ctx, cancel}
}

func (l socketListener) Accept() (net.Conn, error) {
	for {
		raw, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		s := &socket{Conn: quietconn.Wrap(raw), host: fair.Host(raw.RemoteAddr().String()), idleConns: l.server.idleConns}
		if s.slot = l.server.sockets.Take(s.host, s.evict); s.slot == nil {
			s.evict()
			continue
		}
		s.outlastListener = context.AfterFunc(l.ctx, s.evict)
		s.slot.SetIdle(true)
		return s, nil
	}
}

func (l socketListener) Close() error {
	l.cancel()
	return l.Listener.Close()
}

// A socket is a connection that counts towards the server's limits. While it has no call, a
// newcomer may evict it.
type socket struct {
	net.Conn
	host   string
	closed atomic.Bool
	// interrupt is what onEvict was last given, until it is called.
	interrupt       atomic.Pointer[func()]
	outlastListener func() bool
	slot            *fair.Slot
	idleConns       *fair.Pool

	mu    sync.Mutex
	calls int
	idle  *fair.Slot
}

// addCalls changes the number of calls. From the first change on, a socket with none counts as idle.
func (s *socket) addCalls(n int) {
	if n > 0 {
		s.outlastListener()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls += n
	s.idle.Release()
	if s.slot.SetIdle(s.calls == 0); s.calls == 0 && !s.closed.Load() {
		s.idle = s.idleConns.Take(s.host, s.evict)
		s.idle.SetIdle(true)
	}
}

// onEvict sets the function that ends a wait of the socket's reader for anything but the socket.
func (s *socket) onEvict(interrupt func()) {
	if s.interrupt.Store(&interrupt); s.closed.Load() {
		s.evict()
	}
}

// evict makes the socket's reader fail, and so call Close.
func (s *socket) evict() {
	s.closed.Store(true)
	s.Conn.Close()
	if interrupt := s.interrupt.Swap(nil); interrupt != nil {
		go (*interrupt)()
	}
}

func (s *socket) Close() error {
	s.evict()
	s.outlastListener()
	s.slot.Release()
	s.addCalls(0)
	return nil
}
