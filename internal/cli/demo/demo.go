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
	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/lab/sim"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/replica/telemetry"
	"github.com/ambit-mesh/ambit/watcher"
)

const progressEvery = 3 * time.Second

// Run serves the built-in cluster until ctx ends, and describes it on out.
// config must have an xDS address.
func Run(ctx context.Context, config replica.Config, out io.Writer) error {
	cluster := newCluster()
	w, memory := watcher.NewMemory(watcher.Options{Log: config.Log})
	initial, pods := cluster.Initial(), 0
	for _, obj := range initial {
		if pod, ok := obj.(*corev1.Pod); ok && pod.Status.PodIP != "" {
			pods++
		}
	}
	memory.Apply(initial...)
	server, err := replica.Listen(w, config)
	if err != nil {
		return err
	}
	introduce(out, server, pods)

	start := server.Telemetry.Totals()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return server.Run(ctx) })
	group.Go(func() error {
		select {
		case <-server.Synced():
		case <-ctx.Done():
			return nil
		}
		for i := range nodes {
			group.Go(func() error { return runProxy(ctx, server.XDSAddr(), fmt.Sprintf("node-%d", i)) })
		}
		play(ctx, cluster, memory)
		return nil
	})
	for last := start; pause.For(ctx, progressEvery); {
		now := server.Telemetry.Totals()
		fmt.Fprintf(out, "%6v  %d proxies, %s\n", now.Since(start).Span.Round(time.Second), len(server.Server.Streams()), describe(now.Since(last)))
		last = now
	}
	whole := server.Telemetry.Totals().Since(start)
	if err := group.Wait(); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "\nIn %v: %s. Findings: %d.\n", whole.Span.Round(100*time.Millisecond), describe(whole), len(server.Findings()))
	return err
}

// describe stops at p90, since the slow node alone would decide p99.
func describe(s telemetry.Sample) string {
	text := fmt.Sprintf("%d changes, %d pushes", s.Events-s.Irrelevant, s.Responses)
	if d := &s.Latency[telemetry.Total]; d.Count() > 0 {
		text += fmt.Sprintf(", event to answer p50 %.1f ms, p90 %.1f ms", d.Quantile(.5).Seconds()*1000, d.Quantile(.9).Seconds()*1000)
	}
	return text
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
func play(ctx context.Context, cluster *sim.Cluster, memory *watcher.Memory) {
	start := time.Now()
	for e, ok := cluster.Next(); ok; e, ok = cluster.Next() {
		wait := time.Until(start.Add(e.At))
		if wait < -time.Second { // the process was suspended: go on from here, without a burst
			start = start.Add(-wait)
		}
		if !pause.For(ctx, wait) {
			return
		}
		if e.Deleted {
			memory.Delete(e.Object)
		} else {
			memory.Apply(e.Object)
		}
	}
}
