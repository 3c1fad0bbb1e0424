// Package demo runs two real replicas on a simulated cluster, with simulated proxies
// on real sockets.
package demo

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/lab/sim"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/replica/telemetry"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher"
)

const progressEvery = 3 * time.Second

// Run serves the built-in cluster until ctx ends, and describes it on out.
// config must have an xDS address.
func Run(ctx context.Context, config replica.Config, out io.Writer) error {
	cluster := newCluster()
	initial, pods := cluster.Initial(), 0
	for _, obj := range initial {
		if pod, ok := obj.(*corev1.Pod); ok && pod.Status.PodIP != "" {
			pods++
		}
	}
	servers, memories, err := listen(config, initial)
	if err != nil {
		return err
	}
	introduce(out, servers, pods)

	start := totals(servers)
	group, ctx := errgroup.WithContext(ctx)
	for _, server := range servers {
		group.Go(func() error { return server.Run(ctx) })
	}
	group.Go(func() error {
		for _, server := range servers {
			select {
			case <-server.Synced():
			case <-ctx.Done():
				return nil
			}
		}
		for i := range nodes { // the two that misbehave are odd, so the first replica's metrics show them
			group.Go(func() error { return runProxy(ctx, servers[(i+1)%2].XDSAddr(), fmt.Sprintf("node-%d", i)) })
		}
		play(ctx, cluster, memories)
		return nil
	})
	for last := start; pause.For(ctx, progressEvery); {
		now, proxies := totals(servers), 0
		for _, server := range servers {
			for _, s := range server.Server.Streams() {
				if status.KindOf(s) == ambitv1.Client_KIND_PROXY {
					proxies++
				}
			}
		}
		fmt.Fprintf(out, "%6v  %d proxies, %s\n", now.Since(start).Span.Round(time.Second), proxies, describe(now.Since(last)))
		last = now
	}
	whole := totals(servers).Since(start)
	if err := group.Wait(); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "\nIn %v: %s. Findings: %d.\n", whole.Span.Round(100*time.Millisecond), describe(whole), len(servers[0].Findings()))
	return err
}

// listen binds two replicas. The first has the addresses of config, and the second any free port.
func listen(config replica.Config, initial []metav1.Object) (servers [2]*replica.Replica, memories [2]*watcher.Memory, err error) {
	for i := range servers {
		var w *watcher.Watcher
		w, memories[i] = watcher.NewMemory(watcher.Options{Log: config.Log})
		memories[i].Apply(initial...)
		if servers[i], err = replica.Listen(w, config); err != nil {
			return servers, memories, err
		}
		// It would only repeat the first one's lines.
		config.XDSAddr, config.HTTPAddr, config.Log = "127.0.0.1:0", "", slog.New(slog.DiscardHandler)
	}
	servers[0].SetLocalPeers(servers[1])
	servers[1].SetLocalPeers(servers[0])
	return servers, memories, nil
}

// totals adds up the pushes of both replicas. Each sees every event.
func totals(servers [2]*replica.Replica) telemetry.Sample {
	sum, other := servers[0].Telemetry.Totals(), servers[1].Telemetry.Totals()
	sum.Responses += other.Responses
	sum.Latency[telemetry.Total].Add(&other.Latency[telemetry.Total])
	return sum
}

// describe stops at p90, since the slow node alone would decide p99.
func describe(s telemetry.Sample) string {
	text := fmt.Sprintf("%d changes, %d pushes", s.Events-s.Irrelevant, s.Responses)
	if d := &s.Latency[telemetry.Total]; d.Count() > 0 {
		text += fmt.Sprintf(", event to answer p50 %.1f ms, p90 %.1f ms", d.Quantile(.5).Seconds()*1000, d.Quantile(.9).Seconds()*1000)
	}
	return text
}

func introduce(out io.Writer, servers [2]*replica.Replica, pods int) {
	server := servers[0]
	fmt.Fprintf(out, "Two replicas of ambit are serving a simulated cluster of %d pods on %d nodes, each with a proxy.\n", pods, nodes)
	fmt.Fprintf(out, "On purpose, %s is slow, %s rejects its policies, and two objects have mistakes.\n\n", slowNode, rejectingNode)
	fmt.Fprintf(out, "  xDS        %s\n  Second     %s, which the commands find through the first\n", server.XDSAddr(), servers[1].XDSAddr())
	if addr := server.HTTPAddr(); addr != "" {
		fmt.Fprintf(out, "  Dashboard  http://%s/\n", browsable(addr))
	}
	flag := " --server " + server.XDSAddr()
	if server.XDSAddr() == replica.DefaultXDSAddr && new(cmdutil.KubeFlags).Context() == "" { // a cluster would be asked first
		flag = ""
	}
	fmt.Fprintf(out, "\nTry these in another terminal, and stop with Ctrl-C:\n\n")
	for _, command := range []string{
		"status", "changes --limit 3", "explain pod storage/db-0", "wait authorizationpolicy shop/allow-cart --timeout 5s",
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
func play(ctx context.Context, cluster *sim.Cluster, memories [2]*watcher.Memory) {
	start := time.Now()
	for e, ok := cluster.Next(); ok; e, ok = cluster.Next() {
		wait := time.Until(start.Add(e.At))
		if wait < -time.Second { // the process was suspended: go on from here, without a burst
			start = start.Add(-wait)
		}
		if !pause.For(ctx, wait) {
			return
		}
		for _, memory := range memories {
			if e.Deleted {
				memory.Delete(e.Object)
			} else {
				memory.Apply(e.Object)
			}
		}
	}
}
