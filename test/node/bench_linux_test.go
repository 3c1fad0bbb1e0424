package node

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
)

// BenchmarkAgent fills a node with ambient pods, so run it with -benchtime 1x. An
// ADD is our plugin alone, from the start of its process to its exit, with the
// annotation's write and a scripted peer's acknowledgement.
func BenchmarkAgent(b *testing.B) {
	c := newCluster(b)
	for _, row := range []struct {
		name    string
		pods    int
		program []string
	}{
		{"pods=110", 110, []string{c.ambitAgent}},
		{"pods=250", 250, []string{c.ambitAgent}},
		{"ambit agent,pods=250", 250, []string{c.ambit, "agent"}},
	} {
		b.Run(row.name, func(b *testing.B) {
			for b.Loop() {
				n := c.newNode(b)
				n.program = row.program
				fill(b, n, row.pods)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func fill(b *testing.B, n *node, pods int) {
	const resync = 5 * time.Second
	n.up(nodetest.Script{}, "--resync", resync.String())
	var adds []time.Duration
	for i := range pods {
		p := n.schedule(fmt.Sprint("pod-", i), inMesh)
		p.Sandbox = n.NewSandbox(b, p.id)
		p.Chain.Plugins = p.Chain.Plugins[:1]
		must(b, n.Do(func() error {
			_, err := n.CNI.AddNetworkList(b.Context(), p.Chain, p.Conf)
			return err
		}))
		cmd := n.invocation("ADD", p.Sandbox, "")
		start := time.Now()
		out, err := cmd.Output()
		if adds = append(adds, time.Since(start)); err != nil {
			b.Fatalf("%v: %s", err, out)
		}
		p.IPs = nodetest.Pair{netip.MustParseAddr(fmt.Sprint("10.245.0.", i+2)), netip.MustParseAddr(fmt.Sprintf("fd00:245::%x", i+2))}
		p.report()
	}
	await(b, "captured pods", pods, func() int { return n.metric(`pods{mode="ambient",state="captured"}`) })
	time.Sleep(resync) // in which the last pods are checked for the first time
	before := n.cpu()
	time.Sleep(3 * resync)
	b.ReportMetric(float64((n.cpu()-before).Milliseconds())/(3*resync).Seconds(), "idle-millicores")

	slices.Sort(adds)
	b.ReportMetric(adds[len(adds)/2].Seconds()*1000, "add-median-ms")
	b.ReportMetric(adds[len(adds)*99/100].Seconds()*1000, "add-p99-ms")
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.agent.Pid()))
	must(b, err)
	for _, m := range regexp.MustCompile(`(RssAnon|VmRSS|VmHWM):\s+(\d+)`).FindAllStringSubmatch(string(status), -1) {
		kib, _ := strconv.Atoi(m[2])
		b.ReportMetric(float64(kib)/1024, m[1]+"-MiB")
	}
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
