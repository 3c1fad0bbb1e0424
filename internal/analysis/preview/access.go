package preview

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/security"
)

const (
	// maxWork bounds the comparisons of one preview to a few seconds' worth.
	maxWork = 30_000_000
	// maxAccessBytes bounds the changes of access in an answer.
	maxAccessBytes = 1 << 20
)

// work counts the comparisons of one preview.
type work struct {
	ctx  context.Context
	done int
}

// add reports whether so many more may be made.
func (w *work) add(n int) bool {
	w.done += n
	return w.done <= maxWork && w.ctx.Err() == nil
}

// A group is workloads that have the same policies before and after, and that no
// destination range tells apart.
type group struct {
	workloads     []string
	before, after enforcement
	ip            netip.Addr
}

type grouping map[groupKey]*group

type groupKey struct {
	before, after enforcement
	// within has a byte for each list of destination ranges.
	within string
}

func (gs grouping) add(w workloadInfo, before, after enforcement, work *work) {
	for _, ip := range w.addresses() {
		var within []byte
		for _, l := range slices.Concat(before.policies[:], after.policies[:]) {
			if l == nil {
				continue
			}
			for _, list := range l.destinations() {
				if !work.add(len(list)) {
					return
				}
				if within = append(within, 0); slices.ContainsFunc(list, func(a *security.Address) bool { return access.Range(a).Contains(ip) }) {
					within[len(within)-1] = 1
				}
			}
		}
		key := groupKey{before, after, string(within)}
		if gs[key] == nil {
			gs[key] = &group{before: before, after: after, ip: ip}
		}
		gs[key].workloads = append(gs[key].workloads, w.path)
	}
}

// sorted puts the largest first, so that a bound cuts what matters least.
func (gs grouping) sorted() []*group {
	for _, g := range gs {
		slices.Sort(g.workloads)
	}
	return slices.SortedFunc(maps.Values(gs), func(a, b *group) int {
		return cmp.Or(cmp.Compare(len(b.workloads), len(a.workloads)), cmp.Compare(a.workloads[0], b.workloads[0]), a.ip.Compare(b.ip))
	})
}

// addAccessChanges adds the changes of access. Groups that come out alike are reported as one.
func addAccessChanges(out *ambitv1.PreviewResponse, groups []*group, callers *callers, work *work) {
	members := map[*ambitv1.AccessChange][]string{}
	byOutcome := map[string]*ambitv1.AccessChange{}
	size := 0
	for _, g := range groups {
		change, outcome := g.accessChange(callers, work)
		if !work.add(0) {
			break
		}
		if outcome == "" {
			continue
		}
		if byOutcome[outcome] == nil {
			if size += proto.Size(change) + maxNestedNames*len(g.workloads[0]); size > maxAccessBytes {
				out.Truncated = true
				break
			}
			byOutcome[outcome], out.Access = change, append(out.Access, change)
		}
		members[byOutcome[outcome]] = append(members[byOutcome[outcome]], g.workloads...)
	}
	for change, workloads := range members {
		change.Workloads = status.FirstNames(workloads, maxNestedNames)
	}
}

// probes returns the ports and the sources that some policies tell apart. The last
// port stands for all that none of them names.
func probes(policies []*security.Authorization) (ports []uint32, sources []netip.Prefix) {
	for m := range matchesOf(policies) {
		for _, port := range slices.Concat(m.GetDestinationPorts(), m.GetNotDestinationPorts()) {
			ports = append(ports, port&math.MaxUint16) // as ztunnel cuts it
		}
		for _, a := range slices.Concat(m.GetSourceIps(), m.GetNotSourceIps()) {
			if r := access.Range(a); r.IsValid() {
				sources = append(sources, r.Masked())
			}
		}
	}
	slices.Sort(ports)
	ports = slices.Compact(ports)
	other := uint32(1)
	for _, port := range ports {
		if port == other {
			other++
		}
	}
	return append(ports, other), sources
}

// A delta is a gain or a loss on some ports, from some source.
type delta struct {
	gained bool
	// ports has a byte for each port that was probed, 1 if it is among them.
	ports  string
	source string
}

// accessChange returns what changes, and a text that is equal for equal changes and empty for none.
func (g *group) accessChange(c *callers, work *work) (change *ambitv1.AccessChange, outcome string) {
	j := newJudge(g.before, g.after)
	ports, ranges := probes(j.all)
	if !work.add(j.fullCost + len(ranges)*len(ranges)) {
		return nil, ""
	}
	sources, classes := sourcesOf(ranges), c.classes(j.all, work)
	if !work.add(len(c.all) + len(classes)*len(sources)*len(ports)*j.quickCost) {
		return nil, ""
	}

	var order []delta
	// members has the numbers of each delta's classes, as varints.
	members := map[delta][]byte{}
	for n, class := range classes {
		if !work.add(0) {
			return nil, ""
		}
		who := c.all[class[0]]
		var gains, losses []string
		for _, from := range sources {
			gained, lost := make([]byte, len(ports)), make([]byte, len(ports))
			for i, port := range ports {
				conn := access.Connection{SourceIP: from.ip, IP: g.ip, Port: port}
				if !j.mayDiffer(who, conn) {
					continue
				} else if !work.add(j.fullCost) {
					return nil, ""
				}
				if was, is := j.before.allows(who.before, conn), j.after.allows(who.after, conn); is && !was {
					gained[i] = 1
				} else if was && !is {
					lost[i] = 1
				}
			}
			gains, losses = append(gains, string(gained)), append(losses, string(lost))
		}
		note := func(gained bool, bySource []string) {
			uniform := !slices.ContainsFunc(bySource, func(ports string) bool { return ports != bySource[0] })
			for i, ports := range bySource {
				s := delta{gained, ports, sources[i].name}
				if uniform {
					s.source = ""
				}
				if !strings.Contains(ports, "\x01") || uniform && i > 0 {
					continue
				}
				if members[s] == nil {
					order = append(order, s)
				}
				members[s] = binary.AppendUvarint(members[s], uint64(n))
			}
		}
		note(true, gains)
		note(false, losses)
	}

	change = &ambitv1.AccessChange{}
	var text []byte
	summaries := map[string]summary{} // many sources may change for the same callers
	for _, s := range order {
		who, known := summaries[string(members[s])]
		if !known {
			who = c.summarize(classes, members[s])
			if summaries[string(members[s])] = who; !work.add(int(who.names.GetTotal())) {
				return nil, ""
			}
		}
		access := &ambitv1.Access{Source: s.source, AllPorts: s.ports[len(ports)-1] == 1, Callers: who.names}
		for i, port := range ports {
			if (s.ports[i] == 1) != access.AllPorts {
				access.Ports = append(access.Ports, port)
			}
		}
		if s.gained {
			change.Gained = append(change.Gained, access)
		} else {
			change.Lost = append(change.Lost, access)
		}
		text = fmt.Appendln(text, s.gained, s.source, access.AllPorts, access.Ports, who.digest)
	}
	return change, string(text)
}

// A summary stands for some callers.
type summary struct {
	names  *ambitv1.Names
	digest uint64
}

// summarize takes the numbers of some classes, as varints.
func (c *callers) summarize(classes [][]int32, numbers []byte) summary {
	var ids []int32
	for len(numbers) > 0 {
		n, size := binary.Uvarint(numbers)
		ids, numbers = append(ids, classes[n]...), numbers[size:]
	}
	slices.Sort(ids)
	names := &ambitv1.Names{Total: uint32(len(ids))}
	var text []byte
	for i, id := range ids {
		if text = binary.AppendVarint(text, int64(id)); i < maxNestedNames {
			names.Names = append(names.Names, c.names[id])
		}
	}
	return summary{names, xxhash.Sum64(text)}
}
