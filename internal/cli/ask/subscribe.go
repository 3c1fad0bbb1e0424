package ask

import (
	"context"
	"net"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
)

// Subscription chooses the replica that an xDS client should follow, the healthiest if there
// are several, and returns how to reach it. In a cluster, the client moves to another replica
// when that one goes.
func (q *Querier) Subscription(cmd *cobra.Command) (client.Config, locate.Target, error) {
	targets, err := q.Replicas(cmd)
	if err != nil {
		return client.Config{}, locate.Target{}, err
	}
	chosen := candidate{Target: targets[0]}
	if len(targets) > 1 || q.Finder.InCluster() {
		answering := q.healthiest(cmd.Context(), targets)
		if len(answering) == 0 {
			return client.Config{}, locate.Target{}, q.NoAnswer()
		}
		chosen = answering[0]
		chosen.warn(cmd)
	}
	config := q.where.Security
	if config.Server = chosen.Address(); q.Finder.InCluster() {
		config.Dial = q.redial(chosen.Target)
	}
	return config, chosen.Target, nil
}

// redial returns a dialer that keeps to one replica for as long as that is there and can be
// reached, and then tries the cluster's others in turn.
func (q *Querier) redial(current locate.Target) func(context.Context) (net.Conn, error) {
	var mu sync.Mutex
	return func(ctx context.Context) (net.Conn, error) {
		mu.Lock()
		defer mu.Unlock()
		conn, err := current.Dial(ctx)
		if err == nil {
			return conn, nil
		}
		targets, _ := q.Finder.Replicas(ctx) // with none, the first error stands
		if len(targets) == 0 {
			return nil, err
		}
		next := slices.IndexFunc(targets, func(t locate.Target) bool { return t.Name == current.Name }) + 1
		current = targets[next%len(targets)]
		return current.Dial(ctx)
	}
}
