package node

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/internal/release"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
)

const defaultResync = 5 * time.Second

// BenchmarkAgent fills a node with ambient pods, so run it with -benchtime 1x. It measures
// ambit-agent as a release builds it, or the program that AMBIT_AGENT names. docs/agent.md has the method.
func BenchmarkAgent(b *testing.B) {
	c := newCluster(b)
	if c.ambitAgent = os.Getenv("AMBIT_AGENT"); c.ambitAgent == "" {
		source, err := release.Open("../..", "")
		must(b, err)
		dir := b.TempDir()
		must(b, source.Build(b.Context(), release.Platform{OS: "linux", Arch: runtime.GOARCH}, dir, "ambit-agent"))
		c.ambitAgent = dir + "/ambit-agent"
	}
	for _, count := range []int{110, 250} {
		b.Run(fmt.Sprint("pods=", count), func(b *testing.B) {
			for b.Loop() {
				n := c.newNode(b)
				n.up(nodetest.Script{}, "--resync", defaultResync.String())
				pods := measureAdds(b, n, count)
				measureIdle(b, n)
				measureRepairs(b, pods[:20])
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func measureAdds(b *testing.B, n *node, count int) (pods []*pod) {
	var adds, writes []time.Duration
	for i := range count {
		p := n.schedule(fmt.Sprint("pod-", i), inMesh)
		p.Sandbox = n.NewSandbox(b, p.id)
		p.Chain.Plugins = p.Chain.Plugins[:1]
		must(b, p.Add(b))
		cmd := n.invocation("ADD", p.Sandbox, "")
		n.apiTime.Store(0)
		start := time.Now()
		out, err := cmd.Output()
		writes = append(writes, time.Duration(n.apiTime.Load()))
		if adds = append(adds, time.Since(start)); err != nil {
			b.Fatalf("%v: %s", err, out)
		}
		p.report()
		pods = append(pods, p)
	}
	await(b, "captured pods", count, func() int { return n.metric(`pods{mode="ambient",state="captured"}`) })
	slices.Sort(adds)
	slices.Sort(writes)
	b.ReportMetric(writes[len(writes)/2].Seconds()*1000, "add-api-median-ms")
	b.ReportMetric(adds[len(adds)/2].Seconds()*1000, "add-median-ms")
	b.ReportMetric(adds[len(adds)*99/100].Seconds()*1000, "add-p99-ms")
	return pods
}

// measureIdle probes and scrapes the agent once a period.
func measureIdle(b *testing.B, n *node) {
	time.Sleep(2 * defaultResync) // new namespaces go on announcing their IPv6 addresses for a moment
	start, before := time.Now(), n.cpu()
	for range 4 {
		n.awaitReady()
		n.wantMetric("ready", 1)
		time.Sleep(defaultResync)
	}
	b.ReportMetric(float64((n.cpu()-before).Milliseconds())/time.Since(start).Seconds(), "idle-millicores")
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.agent.Pid()))
	must(b, err)
	for _, m := range regexp.MustCompile(`(RssAnon|VmRSS|VmHWM):\s+(\d+)`).FindAllStringSubmatch(string(status), -1) {
		kib, _ := strconv.Atoi(m[2])
		b.ReportMetric(float64(kib)/1024, m[1]+"-MiB")
	}
}

// measureRepairs deletes the pods' rules at even intervals over a period, and waits
// until each one's connections reach its proxy again.
func measureRepairs(b *testing.B, pods []*pod) {
	repairs := make([]time.Duration, len(pods))
	var waiting sync.WaitGroup
	first := time.Now()
	for i, p := range pods {
		time.Sleep(time.Until(first.Add(defaultResync * time.Duration(i) / time.Duration(len(pods)))))
		p.Run(b, "nft", "delete", "table", "inet", "ambit")
		start := time.Now()
		waiting.Go(func() {
			for lands(p.Netns, nodetest.Outside[0]) != "proxy:15001" {
				if time.Sleep(25 * time.Millisecond); time.Since(start) > 4*defaultResync {
					b.Errorf("%s was not repaired", p.id.Name)
					break
				}
			}
			repairs[i] = time.Since(start)
		})
	}
	waiting.Wait()
	slices.Sort(repairs)
	b.ReportMetric(repairs[len(repairs)/2].Seconds(), "repair-median-s")
	b.ReportMetric(repairs[len(repairs)-1].Seconds(), "repair-max-s")
}

// cpu is the agent's user and system time so far.
func (n *node) cpu() time.Duration {
	const tick = 10 * time.Millisecond
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", n.agent.Pid()))
	must(n.t, err)
	fields := strings.Fields(string(stat))
	user, _ := strconv.Atoi(fields[13])
	system, _ := strconv.Atoi(fields[14])
	return time.Duration(user+system) * tick
}
