// Package fleet simulates the proxies and agents of a mesh, cheaply enough to
// share a small machine with the server that they measure.
//
// While a phase runs, a client only notes what came and when. Latencies are
// worked out from those notes afterwards. One goroutine at a time may call a
// Fleet's methods.
package fleet

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ambit-mesh/ambit/bench/internal/plan"
	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// NoBarrier is the Barrier of a plan that has none.
const NoBarrier plan.ID = -1

// Config describes a fleet.
type Config struct {
	Addr                      string
	Style                     plan.Style
	Proxies, OnDemand, Agents int
	// TLS, if set, secures each connection, and Token gives the n-th token of an account on a node.
	TLS   *tls.Config
	Token func(account, node string, n int) string
	// ClusterID is what clients say that they are in. The default is "Kubernetes".
	ClusterID string
	// ReadOnly asks the server not to take a client for the proxy of its node.
	ReadOnly bool
	// Slow is the share of each role that is slow to read. Those are checked, but not timed.
	Slow float64
	// Barrier is a resource that every proxy is given, and that is left out of Traffic.
	Barrier plan.ID
	// Ignore names an Address that the server may or may not serve.
	Ignore string
	// Eager retries at once instead of backing off.
	Eager bool
	// Fail is called, from any goroutine, when a response cannot be read.
	Fail func(error)
}

// A Fleet is the clients of one server.
type Fleet struct {
	config    Config
	catalog   *catalog
	clients   []*client
	ignored   plan.ID
	epoch     time.Time
	recording atomic.Bool

	// release is set while no client runs.
	release Release
	stop    context.CancelFunc
	running sync.WaitGroup
}

// New returns a fleet that holds nothing and is not connected.
func New(p *plan.Plan, config Config) *Fleet {
	c := newCatalog(p)
	ignored, _ := c.intern(cache.Address, config.Ignore) // the catalog is empty, so it has room
	return newFleet(c, ignored, config)
}

// Successor is New for the same plan and server. The new fleet does not decode
// again what this one has been sent.
func (f *Fleet) Successor(config Config) *Fleet { return newFleet(f.catalog, f.ignored, config) }

func newFleet(c *catalog, ignored plan.ID, config Config) *Fleet {
	config.ClusterID = cmp.Or(config.ClusterID, clusterID)
	f := &Fleet{config: config, catalog: c, ignored: ignored, epoch: time.Now(), stop: func() {}}
	var barrier []plan.ID
	if config.Barrier != NoBarrier {
		barrier = append(barrier, config.Barrier)
	}
	for role, count := range [...]int{plan.Wildcard: config.Proxies, plan.OnDemand: config.OnDemand, plan.Agent: config.Agents} {
		for i := range count {
			slow := int(float64(i+1)*config.Slow) > int(float64(i)*config.Slow)
			f.clients = append(f.clients, newClient(f, c.plan.View(config.Style, plan.Role(role), i, barrier...), len(f.clients)+1, slow))
		}
	}
	return f
}

// Now reads the fleet's clock.
func (f *Fleet) Now() time.Duration { return time.Since(f.epoch) }

// Connect starts every client at once, with what it holds. Disconnect must follow.
func (f *Fleet) Connect(ctx context.Context, release Release) {
	f.release = release
	ctx, f.stop = context.WithCancel(ctx)
	for _, c := range f.clients {
		c.awaitAnswers()
		f.running.Go(func() { c.run(ctx) })
	}
}

// Disconnect drops every connection.
func (f *Fleet) Disconnect() {
	f.stop()
	f.running.Wait()
}

// Traffic is what clients were sent.
type Traffic struct {
	Bytes, Pushes int64
	// Retries counts the streams that the server refused or ended.
	Retries int64
	// Cause is why one of those ended.
	Cause string
	// Last is when the last response came to a client that is not slow.
	Last time.Duration
}

// TakeTraffic returns the traffic since the last call.
func (f *Fleet) TakeTraffic() (sum Traffic) {
	for _, c := range f.clients {
		c.mu.Lock()
		t := c.traffic
		c.traffic = Traffic{}
		c.mu.Unlock()
		sum.Bytes, sum.Pushes, sum.Retries = sum.Bytes+t.Bytes, sum.Pushes+t.Pushes, sum.Retries+t.Retries
		sum.Cause = cmp.Or(sum.Cause, t.Cause)
		if !c.slow || f.config.Slow == 1 {
			sum.Last = max(sum.Last, t.Last)
		}
	}
	return sum
}

// A Check says what is wrong with one client, which is locked.
type Check func(*client, []variant) error

// pollInterval adds nothing to any latency, since clients keep their own times.
const pollInterval = 10 * time.Millisecond

// Await returns once each client has passed a check. If ctx ends first, it says
// what is wrong with the first that has not.
func (f *Fleet) Await(ctx context.Context, check Check) error {
	for _, c := range f.clients {
		for {
			began := time.Now()
			c.mu.Lock()
			err, lastErr := check(c, f.catalog.all()), c.lastErr
			c.mu.Unlock()
			if err == nil {
				break
			}
			// A costly check is made less often, to leave the CPU to the server.
			if pause.For(ctx, pollInterval+10*time.Since(began)) {
				continue
			}
			if lastErr != nil {
				return fmt.Errorf("%s %w (its last stream ended with: %w)", c.name, err, lastErr)
			}
			return fmt.Errorf("%s %w", c.name, err)
		}
	}
	return nil
}

// Answered checks that a client has had a response to each first request of its stream.
func Answered() Check {
	return func(c *client, _ []variant) error {
		for _, t := range c.types {
			if c.unanswered&(1<<t) != 0 {
				return fmt.Errorf("has had no answer to its request for %s", t)
			}
		}
		return nil
	}
}

// HoldsAll checks everything that a client holds, and should, after an event.
func HoldsAll(e plan.Event) Check {
	return func(c *client, variants []variant) error {
		for id := range c.view.All() {
			if c.held.get(id) == 0 {
				if err := c.check(id, e, variants); err != nil {
					return err
				}
			}
		}
		for id := range c.held.all {
			if err := c.check(id, e, variants); err != nil {
				return err
			}
		}
		return nil
	}
}

// HoldsChanges checks what the events from first to last touch.
func HoldsChanges(first, last plan.Event) Check {
	return func(c *client, variants []variant) error {
		for _, id := range c.view.Touched(first, last) {
			if err := c.check(id, last, variants); err != nil {
				return err
			}
		}
		return nil
	}
}

// HoldsReceived checks what has come since Record. Together with HoldsChanges it
// covers everything, if the client held the right things before.
func HoldsReceived(e plan.Event) Check {
	return func(c *client, variants []variant) error {
		for _, r := range c.log {
			if err := c.check(r.id, e, variants); err != nil {
				return err
			}
		}
		return nil
	}
}

func (c *client) check(id plan.ID, e plan.Event, variants []variant) error {
	want, got := c.view.Want(id, e), &variants[c.held.get(id)]
	if want.Accepts(got.content) || id == c.fleet.ignored {
		return nil
	}
	switch title := c.fleet.catalog.title(id); {
	case got.content == plan.Absent:
		return fmt.Errorf("lacks %s", title)
	case want.Content == plan.Absent:
		return fmt.Errorf("holds %s, which it should not have", title)
	case got.known:
		return fmt.Errorf("holds an outdated %s, or one meant for another client", title)
	default:
		return fmt.Errorf("holds %s with wrong content", title)
	}
}
