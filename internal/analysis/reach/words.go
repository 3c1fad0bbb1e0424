package reach

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Word returns a verdict as the commands spell it.
func Word(v ambitv1.Verdict) string {
	return strings.ToLower(strings.TrimPrefix(v.String(), "VERDICT_"))
}

// PortsText words a set of ports. With all, those listed are the exceptions.
func PortsText(ports []uint32, all bool) string {
	texts := make([]string, len(ports))
	for i, port := range ports {
		texts[i] = fmt.Sprint(port)
	}
	switch list := strings.Join(texts, ","); {
	case all && list == "":
		return "every port"
	case all:
		return "every port but " + list
	case len(ports) == 1:
		return "port " + list
	default:
		return "ports " + list
	}
}

// summary words an answer. open words the allowed ports.
func summary(a *ambitv1.CanAnswer, port, open string) string {
	on := " on port " + port
	switch {
	case port != "":
	case a.GetVerdict() == allowed:
		on = " on " + open
	case a.GetVerdict() == denied, a.GetVerdict() == unreachable:
		on = " on any port"
	default:
		on = " on some port"
	}
	why := ""
	if i := slices.IndexFunc(a.GetPaths(), func(p *ambitv1.CanPath) bool { return p.GetVerdict() == a.GetVerdict() }); i >= 0 {
		why = ": " + a.GetPaths()[i].GetReason()
	}
	switch from, to := a.GetFrom(), a.GetTo()+on; a.GetVerdict() {
	case allowed:
		return fmt.Sprintf("Yes, %s can reach %s.", from, to)
	case denied, unreachable:
		return fmt.Sprintf("No, %s cannot reach %s%s.", from, to, why)
	case partial:
		return fmt.Sprintf("Only in part: some connections from %s to %s fail.", from, to)
	case undecided:
		return fmt.Sprintf("Undecided whether %s can reach %s%s.", from, to, why)
	default:
		return "There is too much to judge in one request. Ask about fewer workloads, or about one port."
	}
}

// Lines words a path: a heading, and then its hops, indented.
func Lines(path *ambitv1.CanPath) []string {
	lines := []string{fmt.Sprintf("%s -> %s, %s: %s", path.GetFrom(), path.GetTo(), PortsText(path.GetPorts(), path.GetAllPorts()), Word(path.GetVerdict()))}
	add := func(indent int, format string, args ...any) {
		lines = append(lines, strings.Repeat(" ", indent)+fmt.Sprintf(format, args...))
	}
	for i, hop := range path.GetHops() {
		port, how := "", "in plaintext"
		if hop.GetPort() != 0 {
			port = fmt.Sprint(", port ", hop.GetPort())
		}
		if hop.GetIdentity() != "" {
			how = "by mTLS as " + hop.GetIdentity()
		}
		add(2, "%d. to %s%s, %s", i+1, hop.GetTo(), port, how)
		add(5, "%s", hop.GetReason())
		if rule := hop.GetRule(); rule != nil {
			add(5, "rules[%d]: %s", rule.GetIndex(), rule.GetText())
		}
		if rule := hop.GetNearestMiss(); rule != nil {
			add(5, "nearest miss: rules[%d] of %s", rule.GetIndex(), rule.GetPolicy())
			for _, miss := range rule.GetMisses() {
				add(7, "%s", miss)
			}
		}
	}
	if path.GetVerdict() == unreachable {
		add(2, "%s", path.GetReason())
	}
	return lines
}

func (in *inquiry) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); len(in.out.Notes) < mostFields && !slices.Contains(in.out.Notes, text) {
		in.out.Notes = append(in.out.Notes, text)
	}
}

// addNotes adds what the paths do not show, and may explain a surprise.
func (in *inquiry) addNotes(callers []Caller, targets []Target) {
	skips := ""
	for _, c := range callers {
		if in.noteCapture(c.group); c.Proxy.IsEnvoy() {
			in.note("The caller is an Envoy that istiod configures. Its routes are not judged.")
			skips = cmp.Or(skips, "A "+c.Proxy.String())
		} else if c.Proxy == NoProxy {
			skips = "A caller outside the mesh"
		}
		if c.group != nil && c.group.Cluster != "" {
			in.note("The caller is routed by its own cluster, %s, which is taken to route as this one does.", c.group.Cluster)
		}
	}
	direct := slices.ContainsFunc(in.out.Paths, func(p *ambitv1.CanPath) bool { return p.GetWaypoint() == "" })
	for _, t := range targets[:min(len(targets), maxPaths)] {
		if in.noteCapture(t.Group); t.Group != nil {
			if via := in.WaypointOfGroup(t.Group); via != nil && skips != "" && direct {
				in.note("%s skips the waypoint %s and its policies.", skips, via.Path())
			}
		}
		s := t.Service
		if s == nil {
			continue
		}
		if via := in.WaypointOf(s); via != nil && direct {
			in.note("%s skips the waypoint %s and its policies.", cmp.Or(skips, "A call to a service with no address"), via.Path())
		} else if keys := in.targeting(s.Key); via == nil && len(keys) > 0 {
			in.note("%s uses no waypoint, so nothing enforces %s.", s.Title(), someKeys(keys))
		}
		if s.NodeLocal() && slices.ContainsFunc(callers, func(c Caller) bool { return c.group == nil || c.pods[0].Node == declared.Node }) {
			in.note("%s keeps calls on the caller's node, which is taken to have an endpoint.", s.Title())
		}
		if s.headless {
			in.note("%s is headless, so callers connect to its pods' own addresses and ports.", s.Title())
		}
		listed := slices.ContainsFunc(s.Ports, func(p Port) bool { return p.Number == t.Port })
		for _, e := range s.Endpoints[:min(len(s.Endpoints), maxPaths)] {
			in.noteCapture(e.Group)
			for p, target := range s.Targets(e) {
				if !listed && !s.headless && t.Port != 0 && target == t.Port {
					in.note("The Service's port %d leads to port %d of its pods. To ask about their own addresses, give workload/%s:%d.", p.Number, t.Port, e.Group.Path(), t.Port)
				}
			}
		}
	}
}

// noteCapture takes nil.
func (in *inquiry) noteCapture(g *Group) {
	if g == nil || g.Enrollment == nil {
		return
	}
	if intended := g.Enrollment.GetMode() == ambitv1.Enrollment_AMBIENT; intended && g.Proxy != Ztunnel {
		in.note("Pod %s/%s should be in the mesh, but is not captured: it lacks the annotation %s.", g.Namespace, g.Pods[0].Name, fact.AnnotationRedirection)
	} else if !intended && g.Proxy == Ztunnel {
		in.note("Pod %s/%s should not be in the mesh, but is still captured.", g.Namespace, g.Pods[0].Name)
	}
}
