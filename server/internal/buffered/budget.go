// Package buffered bounds the bytes that a server holds for its clients, in requests that are
// unfinished or wait to be handled, and in answers that they have not read.
//
// gRPC bounds each message but not their sum, and opens its window for all of a message once
// that is asked for. So a [Conn] follows the HTTP/2 frames to count what has arrived, and
// connections are closed when the sum passes a [Budget].
package buffered

import (
	"sync"
	"time"
)

// Limits are a Budget's bounds.
type Limits struct {
	// Bytes bounds the sum over all connections of what each holds beyond Free.
	Bytes, Free int
	// Grace is how long a transfer may take before it is the first to be ended for the sum.
	Grace time.Duration
	// Stall bounds the time in which a request makes no progress, and the time for reading an
	// answer, plus a second for each MiB.
	Stall time.Duration
}

// A Budget is shared by the connections of a server.
type Budget struct {
	limits Limits

	mu    sync.Mutex
	total int
	holds map[*Conn]hold
}

// A hold is one connection's part of a budget.
type hold struct {
	// bytes is what it is charged, and announced what it will hold once its requests are whole.
	bytes, announced int
	since            time.Time
}

// NewBudget returns a budget with no connection.
func NewBudget(limits Limits) *Budget { return &Budget{limits: limits, holds: map[*Conn]hold{}} }

// charge sets a connection's part, and returns those that must be closed.
func (b *Budget) charge(c *Conn, bytes, announced int) (victims []*Conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	h, known := b.holds[c]
	b.total += bytes - h.bytes
	if bytes == 0 {
		delete(b.holds, c)
		return nil
	}
	if !known {
		h.since = time.Now()
	}
	b.holds[c] = hold{bytes, announced, h.since}
	for b.total > b.limits.Bytes {
		victim := b.victim()
		b.total -= b.holds[victim].bytes
		delete(b.holds, victim)
		victims = append(victims, victim)
	}
	return victims
}

// victim returns the oldest if that is past its grace. Otherwise it returns the newest of those
// that announce the most, so that one of several large requests always completes.
func (b *Budget) victim() *Conn {
	var oldest, largest *Conn
	for c, h := range b.holds {
		if oldest == nil || h.since.Before(b.holds[oldest].since) {
			oldest = c
		}
		if l := b.holds[largest]; h.announced > l.announced || h.announced == l.announced && h.since.After(l.since) {
			largest = c
		}
	}
	if time.Since(b.holds[oldest].since) > b.limits.Grace {
		return oldest
	}
	return largest
}
