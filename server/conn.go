package server

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/ambit-mesh/ambit/server/internal/buffered"
	"github.com/ambit-mesh/ambit/server/internal/preauth"
	"github.com/ambit-mesh/ambit/server/internal/tlstrim"
	"github.com/ambit-mesh/ambit/server/internal/transfer"
)

const handshakeTimeout = 10 * time.Second

// A conn is a client's connection, which grpc-go hands to each of its streams.
type conn struct {
	socket   *socket
	raw      *transfer.Conn
	buffered *buffered.Conn
	streams  atomic.Int32
	// preauth is nil unless the listener authenticates.
	preauth *preauth.Conn
	// closing says that the connection is about to be closed, and takes no new stream.
	closing atomic.Bool
	// unread says that a stream was closed with bytes that its client never read.
	// Only closing the connection frees those.
	unread atomic.Bool
}

// AuthType makes a conn the credentials.AuthInfo of its streams.
func (*conn) AuthType() string { return "ambit" }

// authenticated is true on a listener that does not authenticate.
func (c *conn) authenticated() bool { return c.preauth == nil || c.preauth.Authenticated() }

// connCreds are transport credentials that bound a connection, and let streams reach it.
type connCreds struct {
	credentials.TransportCredentials
	server *Server
	// gate is nil unless the listener authenticates.
	gate *preauth.Gate
}

func (creds connCreds) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	s := creds.server
	c := &conn{socket: raw.(*socket)}
	secured, err := creds.handshake(c)
	if err != nil {
		return nil, nil, err
	}
	c.buffered = s.buffered.Wrap(secured, c.raw.Transferring, func(reason string) {
		s.counts.evictions.Add(uint64(c.streams.Load()))
		if s.refusalLog.Allow() {
			s.opts.Log.Warn("closing a connection", "peer", raw.RemoteAddr().String(), "reason", reason)
		}
		c.raw.Close()
	})
	return c.buffered, c, nil
}

func (creds connCreds) handshake(c *conn) (secured net.Conn, err error) {
	if creds.gate == nil {
		c.raw = creds.server.reading.Wrap(c.socket, c.socket.host)
		c.socket.addCalls(0)
	} else {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		c.socket.onEvict(cancel)
		if c.preauth, err = creds.gate.Enter(ctx, c.socket); err != nil {
			return nil, err
		}
		_ = c.socket.SetDeadline(time.Now().Add(handshakeTimeout)) // if it is closed, the handshake fails
		c.raw = creds.server.reading.Wrap(c.preauth, c.socket.host)
		c.raw.Exempt = func() bool { return !c.authenticated() } // it must hold nobody up
	}
	// Either may be blocking a read, which closing the socket does not end.
	c.socket.onEvict(func() { c.raw.Close() })
	if secured, _, err = creds.TransportCredentials.ServerHandshake(c.raw); err != nil {
		return nil, err
	}
	return tlstrim.Wrap(secured), nil
}

func (creds connCreds) Clone() credentials.TransportCredentials {
	creds.TransportCredentials = creds.TransportCredentials.Clone()
	return creds
}

func connOf(ctx context.Context) *conn {
	p, _ := peer.FromContext(ctx)
	return p.AuthInfo.(*conn)
}

// streamEnded closes a connection with unread bytes once it has no stream left, after a grace
// period in which the client can still read why.
func (c *conn) streamEnded(grace time.Duration) {
	if c.streams.Add(-1) == 0 && c.unread.Load() {
		time.AfterFunc(grace, func() {
			if c.streams.Load() == 0 {
				c.raw.Close()
			}
		})
	}
}
