package kube

import (
	"context"
	"net"
	"time"

	"golang.org/x/time/rate"

	"github.com/ambit-mesh/ambit/internal/base/quietconn"
)

// Waking an idle process costs several times as much as reading an event. So a
// connection that keeps delivering a few events at a time is read only once in
// each readGap, after readBurst such reads have come faster than that.
const (
	readGap   = 4 * time.Millisecond
	readBurst = 100
	// A read of bulkRead bytes is worth its wake-up, and is not counted.
	bulkRead = 32 << 10
)

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// coalescing returns dial, or client-go's default for nil, with its reads paced.
func coalescing(dial dialFunc) dialFunc {
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &coalescer{Conn: quietconn.Wrap(conn), wakes: rate.NewLimiter(rate.Every(readGap), readBurst)}, nil
	}
}

type coalescer struct {
	net.Conn
	wakes *rate.Limiter
	// run is what has been read since the socket was last found empty.
	run int
	// next is when reading may go on.
	next time.Time
}

func (c *coalescer) Read(p []byte) (int, error) {
	if wait := time.Until(c.next); wait > 0 {
		sleepWithoutWakeups(c.Conn, wait)
	}
	n, err := c.Conn.Read(p)
	if c.run += n; n < len(p) {
		if c.run < bulkRead {
			now := time.Now()
			c.next = now.Add(c.wakes.ReserveN(now, 1).DelayFrom(now))
		}
		c.run = 0
	}
	return n, err
}
