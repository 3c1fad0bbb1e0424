package ask

import (
	"context"
	"net"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
)

// Subscription chooses the replica that an xDS client should follow, the healthiest if there
// are several, and returns how to reach it. In a cluster, the client moves to another replica
// when that one goes. Only one client may use the configuration.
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

// redial returns a dialer that starts with one replica, and then tries the cluster's in turn.
func (q *Querier) redial(first locate.Target) func(context.Context) (net.Conn, error) {
	attempts := make(chan int, 1) // it also keeps two dials from sharing the Finder
	attempts <- 0
	return func(ctx context.Context) (net.Conn, error) {
		n := <-attempts
		defer func() { attempts <- n + 1 }()
		if n == 0 {
			return first.Dial(ctx)
		}
		targets, err := q.Finder.Replicas(ctx)
		if err != nil {
			return nil, err
		}
		return targets[n%len(targets)].Dial(ctx)
	}
}
