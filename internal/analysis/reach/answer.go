package reach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// The bounds of a request and of an answer.
const (
	MaxQuestions = 200
	// maxPaths is for an answer with reasons, maxTable for a table, and maxRows for any other list.
	maxPaths, maxTable, maxRows = 50, 10_000, 200
	// maxBytes is for the paths of all the answers to one request.
	maxBytes = 8 << 20
	// stepCost is the work of routing one connection, and rowCost that of wording a path.
	stepCost, rowCost = 16, 64
)

// Answer is Answers for one question.
func (m *Mesh) Answer(ctx context.Context, q *ambitv1.CanQuestion, namespace string) *ambitv1.CanAnswer {
	return m.Answers(ctx, &ambitv1.CanRequest{Questions: []*ambitv1.CanQuestion{q}, Namespace: namespace}).GetAnswers()[0]
}

// Answers returns one for each question. They share the bounds on work and on size.
func (m *Mesh) Answers(ctx context.Context, req *ambitv1.CanRequest) *ambitv1.CanResponse {
	out, work, room := &ambitv1.CanResponse{}, NewWork(ctx), maxBytes
	for _, q := range req.GetQuestions() {
		in := inquiry{Mesh: m, work: work, room: &room, form: q.GetForm(), out: &ambitv1.CanAnswer{}, rows: map[string]*ambitv1.CanPath{}}
		if err := in.answer(q, req.GetNamespace()); err != nil {
			in.out = &ambitv1.CanAnswer{Error: sanitize.UTF8(err.Error())}
		}
		out.Answers = append(out.Answers, in.out)
	}
	return out
}

// An inquiry is the work on one question.
type inquiry struct {
	*Mesh
	work *Work
	room *int
	form ambitv1.CanQuestion_Form
	out  *ambitv1.CanAnswer
	// rows has the paths so far, by their encoding.
	rows map[string]*ambitv1.CanPath
	// open words the ports on which the pairs of a caller and a target are allowed.
	open string
}

func (in *inquiry) isTable() bool { return in.form != ambitv1.CanQuestion_FORM_UNSPECIFIED }

func (in *inquiry) answer(q *ambitv1.CanQuestion, namespace string) error {
	if !in.isTable() && (q.GetFrom() == "" || q.GetTo() == "") {
		return errors.New("give a caller and a target")
	} else if len(namespace) > MaxName || len(q.GetPort()) > MaxName {
		return fmt.Errorf("a name is longer than %d bytes", MaxName)
	}
	callers, err := in.callers(q.GetFrom(), namespace)
	if err != nil {
		return err
	}
	if len(callers) > 0 && callers[0].group != nil && namespace == "" && !strings.Contains(q.GetTo(), "/") {
		if _, err := in.resolve(q.GetTo(), callers[0].group.Namespace, targetSorts...); err == nil {
			namespace = callers[0].group.Namespace // as the caller's resolver would have it
		}
	}
	targets, err := in.targets(q.GetTo(), q.GetPort(), namespace)
	if err != nil {
		return err
	}
	for _, c := range callers {
		for _, t := range targets {
			if !in.work.Add(1) {
				break
			} else if !in.isTable() || t.Group == nil || t.Group != c.group || len(t.Group.Pods) > 1 {
				in.out.Verdict = combine(in.out.Verdict, in.pair(c, t))
			}
		}
	}
	if !in.work.Add(0) {
		in.out.Verdict, in.out.Truncated = 0, true
	}
	port := q.GetPort()
	if len(targets) == 1 && targets[0].Port != 0 {
		port = strconv.Itoa(int(targets[0].Port))
	}
	if !in.isTable() {
		in.out.Summary = summary(in.out, port, in.open)
		in.addNotes(callers, targets)
	}
	return nil
}

var (
	callerSorts = []sort{aWorkload, aPod, aService}
	targetSorts = []sort{aService, aWorkload, aPod, anEntry}
)

// everything is the subject of an empty name.
func (m *Mesh) everything() *subject {
	s := &subject{sort: aNamespace, title: "anything", services: m.Services}
	for _, g := range m.Groups {
		if g.Cluster == "" {
			s.parts = append(s.parts, part{g, g.Pods})
		}
	}
	return s
}

func (in *inquiry) subject(name, namespace string, order []sort) (*subject, error) {
	if in.work.Add(len(in.Groups) + len(in.Services)); name == "" {
		return in.everything(), nil
	}
	s, err := in.resolve(name, namespace, order...)
	if err != nil {
		return nil, err
	}
	return in.unalias(s)
}

func (in *inquiry) callers(name, namespace string) (callers []Caller, err error) {
	s, err := in.subject(name, namespace, callerSorts)
	if err != nil {
		return nil, err
	}
	in.out.From = s.title
	switch {
	case name == "":
		callers = append(callers, Caller{name: Plaintext})
	case s.sort == "":
		c := Caller{name: Plaintext}
		if s.ip.IsValid() {
			c.name, c.ips = s.title, append(c.ips, s.ip)
		}
		return []Caller{c}, nil
	case s.sort == anAccount && !s.found():
		in.note("No workload in the mesh has the identity %s. It is taken to call through a ztunnel.", s.title)
		return []Caller{{Proxy: Ztunnel, Identity: s.identity, name: s.title}}, nil
	case s.sort != aNamespace:
		for _, service := range s.services {
			for _, e := range service.Endpoints {
				if e.Group.Cluster == "" {
					s.parts = append(s.parts, part{e.Group, e.Group.Pods})
				}
			}
		}
	}
	for _, p := range s.parts {
		if s.sort == aNamespace && p.Kind != fact.KindPod && p.Proxy == NoProxy {
			continue // it is only a destination
		}
		c := callerOf(p.Group, p.pods)
		if s.sort == aPod {
			c.name = s.title
		}
		callers = append(callers, c)
	}
	if len(callers) == 0 {
		return nil, fmt.Errorf("%s has no pod to call from", s.title)
	}
	return callers, nil
}

func (in *inquiry) targets(name, port, namespace string) (targets []Target, err error) {
	s, err := in.subject(name, namespace, targetSorts)
	if err != nil {
		return nil, err
	}
	in.out.To = s.title
	number, numberErr := strconv.ParseUint(port, 10, 16)
	if port != "" && strings.Trim(port, "+-0123456789") == "" && (numberErr != nil || number == 0) {
		return nil, fmt.Errorf("port %s is not from 1 to 65535", port)
	}
	named := port != "" && numberErr != nil
	if s.sort == "" && s.ip.IsValid() && !named {
		return []Target{{IP: s.ip, Port: uint32(number), name: s.title}}, nil
	}
	for _, service := range s.services {
		t := Target{Service: service, IP: s.ip, Port: uint32(number), name: service.Title()}
		if i := slices.IndexFunc(service.Ports, func(p Port) bool { return p.Number == t.Port || named && p.Name == port }); i >= 0 {
			t.Port = service.Ports[i].Number
		} else if named || port != "" && s.sort == aNamespace {
			continue
		}
		targets = append(targets, t)
	}
	for _, p := range s.parts {
		t := Target{Group: p.Group, IP: s.ip, Port: uint32(number), name: p.title(), pods: p.pods}
		if s.sort == aPod {
			t.name = s.title
		}
		if own, found := fact.FindPort(p.pods[0].Ports, port); found {
			t.Port = own
		} else if named || s.sort == aNamespace && (p.Kind == fact.KindServiceEntry || p.Kind == fact.KindEndpointSlice) {
			continue // those are listed through their services
		}
		targets = append(targets, t)
	}
	switch {
	case len(targets) > 0 || name == "":
		return targets, nil
	case named:
		return nil, fmt.Errorf("%s has no TCP port named %q", s.title, port)
	default:
		return nil, fmt.Errorf("%s has nothing to call", s.title)
	}
}

// pair adds the paths from a caller to a target, and returns the verdict of its most open port.
func (in *inquiry) pair(c Caller, t Target) (best ambitv1.Verdict) {
	ports, rest := []uint32{t.Port}, false
	var ways []Way
	switch {
	case t.Port != 0:
	case t.Service != nil && len(t.Service.Ports) > 0:
		ports = nil
		for _, p := range t.Service.Ports {
			ports = append(ports, p.Number)
		}
		ports = slices.Compact(slices.Sorted(slices.Values(ports)))
	default:
		var named []uint32
		ways, rest = in.Route(c, t), true
		for _, way := range ways {
			for _, h := range way.Hops {
				named = append(named, h.Policies.Ports()...)
			}
		}
		ports = Probes(named)
	}

	// A path stands for all the ports that fare alike.
	var paths []*ambitv1.CanPath
	alike := map[string]*ambitv1.CanPath{}
	open := &ambitv1.CanPath{}
	for i, port := range ports {
		if !rest {
			t.Port = port
			ways = in.Route(c, t)
		}
		if t.Service != nil {
			in.work.Add(len(t.Service.Endpoints) * (1 + len(t.Service.Ports)/8))
		}
		if !in.work.Add(stepCost * len(ways)) {
			return 0
		}
		verdict, found := in.follow(c, t, ways, port, len(ports) == 1 && !rest)
		isRest := rest && i == len(ports)-1
		if openness(verdict) > openness(best) {
			best = verdict
		}
		if verdict == allowed {
			addPort(open, ports, i, isRest)
		}
		for _, path := range found {
			key := encode(path)
			if alike[key] == nil {
				alike[key], paths = path, append(paths, path)
			}
			addPort(alike[key], ports, i, isRest)
		}
	}
	for _, path := range paths {
		in.add(path)
	}
	if text := PortsText(open.Ports, open.AllPorts); in.open == "" {
		in.open = text
	} else if in.open != text {
		in.open = "some port"
	}
	return best
}

// addPort adds one of some sorted ports to a path. The last may stand for all that are not among them.
func addPort(path *ambitv1.CanPath, ports []uint32, i int, isRest bool) {
	switch {
	case isRest && !path.AllPorts:
		included := path.Ports
		path.AllPorts, path.Ports = true, slices.DeleteFunc(slices.Clone(ports[:i]), func(port uint32) bool {
			_, found := slices.BinarySearch(included, port)
			return found
		})
	case !isRest && (len(path.Ports) == 0 || path.Ports[len(path.Ports)-1] != ports[i]):
		path.Ports = append(path.Ports, ports[i])
	}
}

func encode(path *ambitv1.CanPath) string {
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(path)
	return string(encoded)
}

// follow judges each way to a port. It returns the verdict on them all, and the paths to show: one
// for each way, or in a table one for all. exact says that no other port is asked about.
func (in *inquiry) follow(c Caller, t Target, ways []Way, port uint32, exact bool) (all ambitv1.Verdict, paths []*ambitv1.CanPath) {
	for _, way := range ways {
		path := &ambitv1.CanPath{From: c.name, To: t.name, Verdict: allowed, Waypoint: way.Via.Path()}
		for _, h := range way.Hops {
			r := in.judge(c, h, port, in.work)
			if path.Verdict == allowed || r.verdict == denied {
				path.Verdict, path.Reason = r.verdict, r.brief
			}
			if !in.isTable() && len(in.out.Paths)+len(paths) <= maxPaths && in.work.Add(rowCost+4*h.Policies.Cost()) {
				called := port
				if t.Service == nil {
					called = 0
				}
				hop := in.describe(h, r, called)
				if h.Port == 0 && !exact {
					hop.Port, hop.NearestMiss = 0, nil // they would be those of one port among many
				}
				path.Hops = append(path.Hops, hop)
			}
			if r.verdict == denied {
				break
			}
		}
		if way.Failure != "" && path.Verdict != denied {
			path.Verdict, path.Reason = unreachable, way.Failure
		}
		all, paths = combine(all, path.Verdict), append(paths, path)
	}
	if !in.isTable() {
		return all, paths
	}
	if (all == denied || all == unreachable) && in.form == ambitv1.CanQuestion_FORM_TABLE {
		return all, nil
	}
	// The least open way explains the verdict.
	row := slices.MinFunc(paths, func(a, b *ambitv1.CanPath) int { return cmp.Compare(openness(a.Verdict), openness(b.Verdict)) })
	row.Verdict = all
	in.work.Add(rowCost)
	return all, []*ambitv1.CanPath{row}
}

// add takes a path once, if there is room.
func (in *inquiry) add(path *ambitv1.CanPath) {
	most, key := maxPaths, encode(path)
	if in.isTable() {
		most = maxTable
	}
	switch {
	case in.rows[key] != nil:
	case len(in.out.Paths) == most || len(key) > *in.room:
		in.out.Truncated = true
	default:
		*in.room -= len(key)
		in.rows[key], in.out.Paths = path, append(in.out.Paths, path)
	}
}
