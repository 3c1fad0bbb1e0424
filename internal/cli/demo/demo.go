// Package demo runs a real server on a simulated cluster, with simulated proxies
// on real sockets.
package demo

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/lab/sim"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/watcher"
)

const progressEvery = 3 * time.Second

// Run serves the built-in cluster until ctx ends, and describes it on out.
// config must have an xDS address.
func Run(ctx context.Context, config replica.Config, out io.Writer) error {
	cluster, m := newCluster(), &meter{started: map[podName]time.Time{}}
	w, memory := watcher.NewMemory(watcher.Options{Log: config.Log})
	initial := cluster.Initial()
	for _, obj := range initial {
		m.changed(sim.Event{Object: obj}, time.Time{})
	}
	memory.Apply(initial...)
	server, err := replica.Listen(w, config)
	if err != nil {
		return err
	}
	introduce(out, server, len(m.started))

	start := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return server.Run(ctx) })
	group.Go(func() error {
		for server.Server.Ready() != nil {
			if !pause.For(ctx, 5*time.Millisecond) {
				return nil
			}
		}
		for i := range nodes {
			group.Go(func() error { return runProxy(ctx, server.XDSAddr(), fmt.Sprintf("node-%d", i), m) })
		}
		play(ctx, cluster, memory, m)
		return nil
	})
	for pause.For(ctx, progressEvery) {
		fmt.Fprintf(out, "%6v  %d proxies, %s\n", time.Since(start).Round(time.Second), len(server.Server.Streams()), m.lap())
	}
	elapsed := time.Since(start).Round(100 * time.Millisecond)
	if err := group.Wait(); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "\nIn %v: %s. Findings: %d.\n", elapsed, m.summary(), len(server.Findings()))
	return err
}

func introduce(out io.Writer, server *replica.Replica, pods int) {
	fmt.Fprintf(out, "ambit is serving a simulated cluster of %d pods on %d nodes, each with a proxy.\n", pods, nodes)
	fmt.Fprintf(out, "On purpose, %s is slow, %s rejects its policies, and two objects have mistakes.\n\n", slowNode, rejectingNode)
	fmt.Fprintf(out, "  xDS        %s\n", server.XDSAddr())
	if addr := server.HTTPAddr(); addr != "" {
		fmt.Fprintf(out, "  Dashboard  http://%s/\n", browsable(addr))
	}
	flag := ""
	if server.XDSAddr() != replica.DefaultXDSAddr {
		flag = " --server " + server.XDSAddr()
	}
	fmt.Fprintf(out, "\nTry these in another terminal, and stop with Ctrl-C:\n\n")
	for _, command := range []string{
		"status", "explain pod storage/db-0", "wait authorizationpolicy shop/allow-cart --timeout 5s",
		"get workloads --watch", "get services", "get policies", "get enrollments --node node-1",
	} {
		fmt.Fprintf(out, "  ambit %s%s\n", command, flag)
	}
	fmt.Fprintln(out)
}

// browsable turns "every address" into one at which the dashboard answers.
func browsable(addr string) string {
	if at, err := netip.ParseAddrPort(addr); err == nil && at.Addr().IsUnspecified() {
		return fmt.Sprint("localhost:", at.Port())
	}
	return addr
}

// play applies the cluster's events in real time until ctx ends.
func play(ctx context.Context, cluster *sim.Cluster, memory *watcher.Memory, m *meter) {
	start := time.Now()
	for e, ok := cluster.Next(); ok; e, ok = cluster.Next() {
		wait := time.Until(start.Add(e.At))
		if wait < -time.Second { // the process was suspended: go on from here, without a burst
			start = start.Add(-wait)
		}
		if !pause.For(ctx, wait) {
			return
		}
		m.changed(e, time.Now())
		if e.Deleted {
			memory.Delete(e.Object)
		} else {
			memory.Apply(e.Object)
		}
	}
}
