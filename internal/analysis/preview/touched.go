package preview

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/base/union"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// A pair is the pods that are in one group before a change and in one after it. Either is nil
// for pods that do not exist then.
type pair struct {
	before, after *reach.Group
	// members has each pod's place in the two groups.
	members [][2]int32
}

// group returns the later of the two.
func (p *pair) group() *reach.Group { return cmp.Or(p.after, p.before) }

// member returns the later version of a pod.
func (p *pair) member(places [2]int32) reach.Member {
	if p.after != nil {
		return p.after.Pods[places[1]]
	}
	return p.before.Pods[places[0]]
}

func (p *pair) path(places [2]int32) string { return p.group().Namespace + "/" + p.member(places).Name }

func byNamespace(m *reach.Mesh) map[string][]*reach.Group {
	groups := map[string][]*reach.Group{}
	for _, g := range m.Groups {
		groups[g.Namespace] = append(groups[g.Namespace], g)
	}
	return groups
}

// pairUp finds each pod in two meshes. The order of the pairs follows that of the groups.
func pairUp(before, after *reach.Mesh) (pairs []*pair) {
	type place struct {
		group *reach.Group
		index int32
	}
	was, is := byNamespace(before), byNamespace(after)
	for _, namespace := range slices.Sorted(union.Keys(was, is)) {
		places, known := map[string]place{}, map[[2]*reach.Group]*pair{}
		add := func(before, after place) {
			key := [2]*reach.Group{before.group, after.group}
			if known[key] == nil {
				known[key] = &pair{before: before.group, after: after.group}
				pairs = append(pairs, known[key])
			}
			known[key].members = append(known[key].members, [2]int32{before.index, after.index})
		}
		for _, g := range was[namespace] {
			for i, member := range g.Pods {
				places[g.ID(member)] = place{g, int32(i)}
			}
		}
		for _, g := range is[namespace] {
			for i, member := range g.Pods {
				add(places[g.ID(member)], place{g, int32(i)})
				delete(places, g.ID(member))
			}
		}
		for _, id := range slices.Sorted(maps.Keys(places)) {
			add(places[id], place{})
		}
	}
	return pairs
}

func servicesByName(m *reach.Mesh) map[string]*reach.Service {
	services := make(map[string]*reach.Service, len(m.Services))
	for _, s := range m.Services {
		services[s.Name()] = s
	}
	return services
}

// listTouched adds the workloads, nodes and services that differ, and the pods whose capture does.
func listTouched(out *ambitv1.PreviewResponse, before, after *reach.Mesh, pairs []*pair) {
	var workloads, services []string
	was, is := servicesByName(before), servicesByName(after)
	for name := range union.Keys(was, is) {
		if was[name] == nil || is[name] == nil || was[name].Version != is[name].Version {
			services = append(services, name)
		}
	}
	type move struct {
		from, to ambitv1.Enrollment_Mode
		reason   string
	}
	moves, nodes := map[move][]string{}, map[string]bool{}
	for _, p := range pairs {
		stays := p.before != nil && p.after != nil
		moved, all := move{}, !stays
		if stays {
			from, to := p.before.Enrollment, p.after.Enrollment
			moved = move{from.GetMode(), to.GetMode(), to.GetReason()}
			all = moved.from != moved.to || before.PolicySet(p.before) != after.PolicySet(p.after) ||
				!proto.Equal(from.GetAmbient(), to.GetAmbient()) || !proto.Equal(from.GetSidecar(), to.GetSidecar())
		}
		for _, places := range p.members {
			if !all && p.before.Pods[places[0]].Version == p.after.Pods[places[1]].Version {
				continue
			}
			path := p.path(places)
			workloads, nodes[p.member(places).Node] = append(workloads, path), true
			if moved.from != moved.to {
				moves[moved] = append(moves[moved], path)
			}
			if p.group().Proxy == reach.NoProxy && cmp.Or(p.before, p.after).Proxy == reach.NoProxy {
				out.Uncaptured++
			}
		}
	}
	for m, pods := range moves {
		out.Modes = append(out.Modes, &ambitv1.ModeChange{From: m.from, To: m.to, Reason: m.reason, Pods: status.FirstNames(pods, maxNestedNames)})
	}
	slices.SortFunc(out.Modes, func(a, b *ambitv1.ModeChange) int { return cmp.Compare(a.Pods.Names[0], b.Pods.Names[0]) })
	if len(out.Modes) > maxItems {
		out.Modes, out.Truncated = out.Modes[:maxItems], true
	}
	delete(nodes, "")
	delete(nodes, declared.Node)
	out.Workloads, out.Services = status.FirstNames(workloads, maxNames), status.FirstNames(services, maxNames)
	out.Nodes = status.FirstNames(slices.Collect(maps.Keys(nodes)), maxNames)
}
