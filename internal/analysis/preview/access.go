package preview

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/security"
)

// maxAccessBytes bounds the changes of access in an answer.
const maxAccessBytes = 1 << 20

// addTo adds the changes of access. Groups that come out alike are reported as one.
func (c *comparison) addTo(out *ambitv1.PreviewResponse) {
	groups := c.sorted()
	var checks []check
	for _, g := range groups {
		checks = append(checks, g.checks()...)
	}
	c.callers.settle(policiesOf(checks))
	classifier := newClassifier(c.callers, c.work)

	members := map[*ambitv1.AccessChange]*group{}
	byOutcome := map[string]*ambitv1.AccessChange{}
	size := 0
	for _, g := range groups {
		change, outcome := g.accessChange(classifier, c.work)
		if !c.work.Add(0) {
			break
		}
		if outcome == "" {
			continue
		}
		if outcome += fmt.Sprint(g.isService, g.path); byOutcome[outcome] == nil {
			if size += proto.Size(change) + min(len(g.names), maxNestedNames)*len(g.names[0]); size > maxAccessBytes {
				out.Truncated = true
				break
			}
			byOutcome[outcome], members[change], out.Access = change, &group{isService: g.isService}, append(out.Access, change)
		}
		merged := members[byOutcome[outcome]]
		merged.names = append(merged.names, g.names...)
	}
	for change, g := range members {
		if names := status.FirstNames(g.names, maxNestedNames); g.isService {
			change.Services = names
		} else {
			change.Workloads = names
		}
	}
	out.Unjudged = status.FirstNames(slices.Collect(maps.Keys(c.unjudged)), maxNames)
	out.Truncated = out.Truncated || !c.work.Add(0)
}

// checks returns those that the group's callers meet, each once.
func (g *group) checks() (checks []check) {
	seen := map[check]bool{}
	for _, e := range g.entries {
		for _, k := range slices.Concat(e.before.checks(), e.after.checks()) {
			if !seen[k] {
				seen[k], checks = true, append(checks, k)
			}
		}
	}
	return checks
}

// policiesOf returns those that see the caller's own identity, each once.
func policiesOf(checks []check) (policies []*security.Authorization) {
	lists, seen := map[*reach.PolicyList]bool{}, map[*security.Authorization]bool{}
	for _, k := range checks {
		for _, l := range k.policies {
			if !k.own || lists[l] {
				continue
			}
			lists[l] = true
			for _, p := range l.Policies() {
				if !seen[p] {
					seen[p], policies = true, append(policies, p)
				}
			}
		}
	}
	return policies
}

// probes returns an entry for each port that the policies tell apart, and the ranges of callers'
// addresses that they name. For a workload the last port stands for all that none of them names.
func (g *group) probes(checks []check) (probes []entry, ranges []netip.Prefix) {
	var named []uint32
	seen := map[reach.PolicySet]bool{}
	for _, k := range checks {
		if k.port == 0 {
			named = append(named, k.policies.Ports()...)
		}
		if !k.relayed && !seen[k.policies] {
			seen[k.policies], ranges = true, append(ranges, k.policies.Sources()...)
		}
	}
	if g.isService {
		return g.entries, ranges
	}
	for _, port := range reach.Probes(named) {
		probes = append(probes, entry{port, g.entries[0].before, g.entries[0].after})
	}
	return probes, ranges
}

// A delta is a gain or a loss on some ports, from some source.
type delta struct {
	gained bool
	// ports has a byte for each port that was probed, 1 if it is among them.
	ports  string
	source string
}

// accessChange returns what changes, and a text that is equal for equal changes and empty for none.
func (g *group) accessChange(c *classifier, work *reach.Work) (change *ambitv1.AccessChange, outcome string) {
	checks := g.checks()
	probes, ranges := g.probes(checks)
	policies := policiesOf(checks)
	if !work.Add(len(policies) + len(probes) + len(ranges)*len(ranges)) {
		return nil, ""
	}
	sources, classes := sourcesOf(ranges), c.classes(policies)
	if !work.Add(len(classes) * len(sources) * len(probes)) {
		return nil, ""
	}

	j := &judge{work, map[[2]reach.PolicySet]*shortcut{}}
	var order []delta
	// members has the numbers of each delta's classes, as varints.
	members := map[delta][]byte{}
	for n, class := range classes {
		if !work.Add(0) {
			return nil, ""
		}
		who := c.all[class.first[0]]
		var gains, losses []string
		for _, from := range sources {
			gained, lost := make([]byte, len(probes)), make([]byte, len(probes))
			for i, e := range probes {
				moved := j.compare(who, e.before[who.before.proxy], e.after[who.after.proxy], access.Connection{SourceIP: from.ip, Port: e.port})
				gained[i], lost[i] = bit(moved > 0), bit(moved < 0)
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

	change = &ambitv1.AccessChange{Path: g.path}
	var text []byte
	summaries := map[string]summary{} // many sources may change for the same callers
	for _, s := range order {
		who, known := summaries[string(members[s])]
		if !known {
			who = c.summarize(classes, members[s])
			if summaries[string(members[s])] = who; !work.Add(0) {
				return nil, ""
			}
		}
		access := &ambitv1.Access{Source: s.source, AllPorts: !g.isService && s.ports[len(probes)-1] == 1, Callers: who.names}
		for i, e := range probes {
			if (s.ports[i] == 1) != access.AllPorts {
				access.Ports = append(access.Ports, e.port)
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
