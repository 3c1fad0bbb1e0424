package ask

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
)

// moveTimeout is how long a replica has to say how it is, when a client looks for another. gRPC gives a dial 20 seconds.
const moveTimeout = 5 * time.Second

// Subscription chooses the replica that an xDS client should follow, the healthiest if there
// are several, and returns how to reach it. When its stream ends, the client moves to another
// replica if that is healthier, and the target moves with it. Over TLS it stays, since a certificate is for one address.
func (q *Querier) Subscription(cmd *cobra.Command) (client.Config, locate.Target, error) {
	targets, err := q.Replicas(cmd)
	if err != nil {
		return client.Config{}, locate.Target{}, err
	}
	config, chosen, several := q.where.Security, candidate{Target: targets[0]}, len(targets) > 1 || q.Finder.InCluster()
	if several {
		answering := q.healthiest(cmd.Context(), targets)
		if len(answering) == 0 {
			return client.Config{}, locate.Target{}, q.NoAnswer()
		}
		chosen = answering[0]
		chosen.warn(cmd)
	}
	if config.Server = chosen.Address(); !several || config.CAFile != "" {
		return config, chosen.Target, nil
	}
	f := &follower{finder: q.Finder}
	f.current.Store(&chosen.Target)
	config.Dial = f.dial
	return config, chosen.Through(func(ctx context.Context) (net.Conn, error) { return f.current.Load().Dial(ctx) }), nil
}

// A follower dials the replica for each stream of one client.
type follower struct {
	current atomic.Pointer[locate.Target]

	mu      sync.Mutex
	finder  *locate.Finder
	dialled bool
}

// dial asks the replicas how they are before each stream but the first. That a port-forward opens
// says nothing: it does to a pod whose program has crashed, or is not ready.
func (f *follower) dial(ctx context.Context) (net.Conn, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.dialled {
		targets, _ := f.finder.Replicas(ctx) // with none, the last is tried again
		answering := (&Querier{Timeout: moveTimeout}).healthiest(ctx, targets)
		stays := slices.IndexFunc(answering, func(c candidate) bool { return c.Name == f.current.Load().Name && c.problem == "" })
		if len(answering) > 0 {
			f.current.Store(&answering[max(stays, 0)].Target)
		}
	}
	f.dialled = true
	return f.current.Load().Dial(ctx)
}
