package preview

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/internal/base/union"
)

// A comparison finds the targets whose access may differ between two meshes.
type comparison struct {
	before, after *reach.Mesh
	work          *reach.Work
	callers       *callers
	groups        map[string]*group
	unjudged      map[string]bool
}

// A group is workloads, or services, that are reached alike before and alike after.
type group struct {
	names     []string
	isService bool
	// A workload has one entry, for every port. A service has one for each of its ports.
	entries []entry
	path    string
}

type entry struct {
	port          uint32
	before, after *side
}

// A view is the ways to one target in one mesh, by sort of caller.
type view [reach.NumProxies][]reach.Way

func newComparison(before, after *reach.Mesh, pairs []*pair, work *reach.Work) *comparison {
	c := &comparison{before: before, after: after, work: work, callers: newCallers(before, after, pairs), groups: map[string]*group{}, unjudged: map[string]bool{}}
	for _, p := range pairs {
		if p.before != nil && p.after != nil && p.after.Cluster == "" && work.Add(1) {
			c.addWorkloads(p)
		}
	}
	was, is := servicesByName(before), servicesByName(after)
	for name := range union.Keys(was, is) {
		if work.Add(1) {
			c.addService(was[name], is[name])
		}
	}
	return c
}

func (c *comparison) view(m *reach.Mesh, t reach.Target) (v view) {
	for proxy, inUse := range c.callers.proxies {
		if inUse && (t.Group != nil || t.Service != nil) {
			v[proxy] = m.Route(reach.Caller{Proxy: reach.Proxy(proxy)}, t)
			c.work.Add(8 * len(v[proxy]))
		}
	}
	return v
}

func (v *view) side() *side {
	var s side
	for proxy, ways := range v {
		s[proxy] = newRoute(ways)
	}
	return &s
}

func (c *comparison) addWorkloads(p *pair) {
	was, is := p.before.Pods[p.members[0][0]], p.after.Pods[p.members[0][1]]
	at := func(ips []netip.Addr, i int) netip.Addr {
		return append(slices.Clip(ips), netip.Addr{})[min(i, max(len(ips)-1, 0))]
	}
	for i := range max(len(was.IPs), len(is.IPs), 1) {
		before := c.view(c.before, reach.Target{Group: p.before, IP: at(was.IPs, i)})
		after := c.view(c.after, reach.Target{Group: p.after, IP: at(is.IPs, i)})
		g := c.group(false, []entry{{0, before.side(), after.side()}}, pathText(&before, &after))
		if c.noteUnjudged("workload "+p.after.Path(), &before, &after, g); g != nil {
			for _, places := range p.members {
				g.names = append(g.names, p.path(places))
			}
		}
	}
}

// addService takes nil for a service that does not exist on one side.
func (c *comparison) addService(was, is *reach.Service) {
	s := cmp.Or(is, was)
	if was != nil && is != nil && was.NodeLocal() != is.NodeLocal() {
		c.unjudged[s.Title()+": whether it keeps calls on the caller's node would change, so access depends on where pods run."] = true
	}
	// A service that leads straight to the same pods changes only as they do, and a new one opens nothing that they did not.
	if is != nil && c.isDirect(c.after, is) && (was == nil || c.isDirect(c.before, was) && endpointsOf(was) == endpointsOf(is)) {
		return
	}
	var ports []uint32
	for _, s := range []*reach.Service{was, is} {
		for i := 0; s != nil && i < len(s.Ports); i++ {
			ports = append(ports, s.Ports[i].Number)
		}
	}
	slices.Sort(ports)
	var entries []entry
	var views [][2]view
	path := ""
	for _, port := range slices.Compact(ports) {
		if !c.work.Add(len(s.Endpoints) * len(ports) / 8) {
			return
		}
		before, after := c.view(c.before, reach.Target{Service: was, Port: port}), c.view(c.after, reach.Target{Service: is, Port: port})
		e := entry{port, before.side(), after.side()}
		if entries, views = append(entries, e), append(views, [2]view{before, after}); c.mayDiffer(e) {
			path = cmp.Or(path, pathText(&before, &after))
		}
	}
	if is == nil {
		path = "It would be gone."
	}
	g := c.group(true, entries, path)
	for i := range views {
		c.noteUnjudged(s.Title(), &views[i][0], &views[i][1], g)
	}
	if g != nil {
		g.names = append(g.names, s.Title())
	}
}

// isDirect reports whether a call to a service fares as one to its endpoints' own addresses does.
func (c *comparison) isDirect(m *reach.Mesh, s *reach.Service) bool {
	return m.WaypointOf(s) == nil && !slices.ContainsFunc(s.Endpoints, func(e reach.Endpoint) bool { return m.WaypointOfGroup(e.Group) != nil })
}

// endpointsOf returns a text that is equal for services which lead to the same ports of the same pods.
func endpointsOf(s *reach.Service) string {
	var lines []string
	for _, e := range s.Endpoints {
		if !s.TakesCalls(e) {
			continue
		}
		var targets []byte
		for _, target := range s.Targets(e) {
			targets = binary.BigEndian.AppendUint32(targets, target)
		}
		for _, member := range e.Group.Pods {
			lines = append(lines, e.Group.Namespace+"/"+e.Group.ID(member)+string(targets))
		}
	}
	slices.Sort(lines)
	text := fmt.Sprint(s.Addressing())
	for _, p := range s.Ports {
		text += fmt.Sprint(" ", p.Number)
	}
	return text + strings.Join(lines, "\n")
}

// mayDiffer is false if no caller can fare otherwise after than before.
func (c *comparison) mayDiffer(e entry) bool {
	for m := range c.callers.moves {
		if before, after := e.before[m.before], e.after[m.after]; before.key != after.key ||
			m.renamed && slices.ContainsFunc(after.ways, func(w way) bool { return len(w.checks) > 0 }) {
			return true
		}
	}
	return false
}

// group returns the group of a target, or nil if its access stays as it is.
func (c *comparison) group(isService bool, entries []entry, path string) *group {
	if !slices.ContainsFunc(entries, c.mayDiffer) {
		return nil
	}
	key := append([]byte(path), bit(isService))
	for _, e := range entries {
		key = e.after.appendKey(e.before.appendKey(binary.BigEndian.AppendUint32(key, e.port)))
	}
	if c.groups[string(key)] == nil {
		c.groups[string(key)] = &group{isService: isService, entries: entries, path: path}
	}
	return c.groups[string(key)]
}

// sorted puts services first and then the largest, so that a bound cuts what matters least.
func (c *comparison) sorted() []*group {
	keys := slices.Sorted(maps.Keys(c.groups))
	groups := make([]*group, len(keys))
	for i, key := range keys {
		groups[i] = c.groups[key]
		slices.Sort(groups[i].names)
		groups[i].names = slices.Compact(groups[i].names)
	}
	slices.SortStableFunc(groups, func(a, b *group) int {
		return cmp.Or(cmp.Compare(bit(b.isService), bit(a.isService)), cmp.Compare(len(b.names), len(a.names)), cmp.Compare(a.names[0], b.names[0]))
	})
	return groups
}

// pathText words what is notable about the path of a caller that has a ztunnel.
func pathText(before, after *view) string {
	var was, is reach.Way
	if ways := before[reach.Ztunnel]; len(ways) > 0 {
		was = ways[0]
	}
	if ways := after[reach.Ztunnel]; len(ways) > 0 {
		is = ways[0]
	}
	switch {
	case is.Failure != "" && is.Failure != was.Failure:
		return "After the change, " + is.Failure + "."
	case was.Failure != "" && is.Failure == "":
		return "Before the change, " + was.Failure + "."
	case is.Via != nil && len(is.Via.Groups) > 0:
		verb := "would pass"
		if was.Via.Path() == is.Via.Path() {
			verb = "pass"
		}
		condition := ""
		if len(is.Hops) > 0 && len(is.Hops[0].Envoy) > 0 {
			condition = ", if its own rules let them through"
		}
		return fmt.Sprintf("Calls from the mesh %s through the waypoint %s, and arrive as %s%s.", verb, is.Via.Path(), is.Via.Groups[0].Identity.Principal(), condition)
	case was.Via != nil && is.Via == nil:
		return "Calls would no longer pass through the waypoint " + was.Via.Path() + "."
	default:
		return ""
	}
}
