package server

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/ambit-mesh/ambit/server/internal/preauth"
	"github.com/ambit-mesh/ambit/server/internal/transfer"
)

// A conn is a client's connection, which grpc-go hands to each of its streams.
type conn struct {
	credentials.AuthInfo
	raw     *transfer.Conn
	streams atomic.Int32
	// preauth is nil unless the listener authenticates.
	preauth *preauth.Conn
	// closing says that the connection is about to be closed, and takes no new stream.
	closing atomic.Bool
	// unread says that a stream was closed with bytes that its client never read.
	// Only closing the connection frees those.
	unread atomic.Bool
}

// connCreds are transport credentials that let streams reach their connection.
type connCreds struct {
	credentials.TransportCredentials
	reading *transfer.Limiter
}

func (c connCreds) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	bounded, _ := raw.(*preauth.Conn)
	limited := c.reading.Wrap(raw)
	if bounded != nil {
		limited.Exempt = func() bool { return !bounded.Authenticated() } // it must hold nobody up
	}
	secured, info, err := c.TransportCredentials.ServerHandshake(limited)
	return secured, &conn{AuthInfo: info, raw: limited, preauth: bounded}, err
}

func (c connCreds) Clone() credentials.TransportCredentials {
	return connCreds{c.TransportCredentials.Clone(), c.reading}
}

func connOf(ctx context.Context) *conn {
	p, _ := peer.FromContext(ctx)
	return p.AuthInfo.(*conn)
}

// endMessage keeps the requests of many unary calls from counting as one large message.
func endMessage(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	connOf(ctx).raw.EndMessage().Release()
	return handle(ctx, req)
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
