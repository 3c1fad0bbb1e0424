// Package zds hands pods to ztunnel, over the protocol of that name.
//
// The caller declares which pods should have a proxy. Each connected ztunnel is
// brought to that state on its own, so the old and the new one of an upgrade both
// serve every pod, and one that is slow delays no other. Nothing is queued: a
// connection costs one small record for each pod.
package zds

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/rootsock"
	"github.com/ambit-mesh/ambit/internal/base/fair"
)

const (
	// maxZtunnels leaves room for an upgrade and for connections that are ending.
	maxZtunnels = 8
	// At maxConns, a new connection replaces the oldest that has not said hello.
	maxConns = 64
	// refusalPause follows a refusal, because ztunnel redials at once.
	refusalPause = 100 * time.Millisecond
)

// ErrClosed is the error of a call after Close.
var ErrClosed = errors.New("the ZDS server is closed")

// A Server is safe for concurrent use. Only Wait, Flush and Close block.
type Server struct {
	listener *rootsock.Listener
	log      *slog.Logger
	timeout  time.Duration
	running  sync.WaitGroup
	slots    *fair.Pool

	mu    sync.Mutex
	pods  map[string]*pod
	conns map[*conn]struct{}
	// version orders the changes to pods.
	version          uint64
	complete, closed bool
	// changed is closed and replaced whenever anything above changes.
	changed chan struct{}
}

// Listen serves on a socket at path that only root may use, in place of any
// socket that is there. ztunnel looks for /var/run/ztunnel/ztunnel.sock.
// The timeout bounds the wait for ztunnel's hello and for each ACK.
func Listen(path string, timeout time.Duration, log *slog.Logger) (*Server, error) {
	listener, err := rootsock.Listen("unixpacket", path)
	if err != nil {
		return nil, fmt.Errorf("listen for ztunnel: %w", err)
	}
	s := &Server{
		listener: listener, log: log, timeout: timeout, slots: fair.NewPool(maxConns),
		pods: map[string]*pod{}, conns: map[*conn]struct{}{}, changed: make(chan struct{}),
	}
	s.running.Go(s.accept)
	return s, nil
}

// EnsureListening puts the socket back if it is gone, as it is when istio-cni has exited.
func (s *Server) EnsureListening() error { return s.listener.EnsureListening() }

// Close ends the connections and releases every namespace. ztunnel keeps its
// proxies running, and connects to the next server.
func (s *Server) Close() error {
	s.mu.Lock()
	s.closed = true
	for c := range s.conns {
		c.socket.Close()
	}
	for _, p := range s.pods {
		p.release()
	}
	clear(s.pods)
	s.broadcast()
	s.mu.Unlock()

	err := s.listener.Close()
	s.running.Wait()
	return err
}

func (s *Server) accept() {
	for {
		socket, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			if err = s.admit(socket); err != nil {
				socket.Close()
			}
		}
		if err != nil && !errors.Is(err, ErrClosed) {
			s.log.Warn("refused a ZDS connection", "error", err)
			time.Sleep(refusalPause)
		}
	}
}

func (s *Server) admit(socket *net.UnixConn) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	slot := s.slots.Take("", func() { socket.Close() })
	if slot == nil {
		return fmt.Errorf("%d connections are open already", maxConns)
	}
	slot.SetIdle(true)
	c := &conn{server: s, socket: socket, slot: slot, packets: make(chan []byte), sent: map[string]record{}}
	s.conns[c] = struct{}{}
	s.running.Go(c.run)
	return nil
}

// broadcast wakes all who wait on changed. The caller holds s.mu.
func (s *Server) broadcast() {
	close(s.changed)
	s.changed = make(chan struct{})
}
