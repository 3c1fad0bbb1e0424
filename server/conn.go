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
	// guest is nil unless the listener authenticates.
	guest *preauth.Guest
	// retired says that the connection is about to be closed, and takes no new stream.
	retired atomic.Bool
	// clogged says that a stream was closed with bytes that its client never read.
	// Only closing the connection frees those.
	clogged atomic.Bool
}

// connCreds are transport credentials that let streams reach their connection.
type connCreds struct {
	credentials.TransportCredentials
	reading *transfer.Gate
}

func (c connCreds) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	guest, _ := raw.(*preauth.Guest)
	metered := c.reading.Meter(raw)
	if guest != nil {
		metered.Exempt = guest.Stranger // the lobby bounds it, and it must hold nobody up
	}
	secured, info, err := c.TransportCredentials.ServerHandshake(metered)
	return secured, &conn{AuthInfo: info, raw: metered, guest: guest}, err
}

func (c connCreds) Clone() credentials.TransportCredentials {
	return connCreds{c.TransportCredentials.Clone(), c.reading}
}

func connOf(ctx context.Context) *conn {
	p, _ := peer.FromContext(ctx)
	return p.AuthInfo.(*conn)
}

// claim keeps the requests of many unary calls from adding up to one large message.
func claim(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	connOf(ctx).raw.Claim().Leave()
	return handle(ctx, req)
}

// streamEnded closes a clogged connection that has no stream left, after a grace
// in which the client can still read why.
func (c *conn) streamEnded(grace time.Duration) {
	if c.streams.Add(-1) == 0 && c.clogged.Load() {
		time.AfterFunc(grace, func() {
			if c.streams.Load() == 0 {
				c.raw.Close()
			}
		})
	}
}
