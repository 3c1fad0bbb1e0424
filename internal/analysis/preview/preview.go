// Package preview says what applying some manifests would do to a mesh.
//
// It builds the mesh from a copy of the facts, applies the manifests to that, and
// compares the resources.
package preview

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// The bounds of an answer: the names of a top-level list and of a nested one, and
// the objects or findings.
const maxNames, maxNestedNames, maxItems = 1000, 20, 1000

// Answer previews a request on a draft, which it changes. Its error is about the
// manifests, unless ctx has ended.
func Answer(ctx context.Context, req *ambitv1.PreviewRequest, draft *watcher.Draft, opts pushgen.Options) (*ambitv1.PreviewResponse, error) {
	name := cmp.Or(req.GetName(), "manifests")
	documents, reports, err := draft.Read(name, bytes.NewReader(req.GetManifests()))
	if err != nil {
		return nil, err
	} else if !slices.ContainsFunc(documents, func(d watcher.Document) bool { return !d.Unread }) {
		return nil, fmt.Errorf("%s has no object of a kind that ambit reads", name)
	}
	out, live := &ambitv1.PreviewResponse{}, draft.Facts()
	var changes []fact.Change
	if !req.GetDelete() {
		changes = apply(out, draft, documents, reports)
	} else if changes, err = remove(out, draft, documents, live); err != nil {
		return nil, err
	}

	gen := pushgen.New(opts)
	before := newMesh().updated(gen, gen.Apply(live).Changes)
	result := gen.Apply(changes)
	after := before.updated(gen, result.Changes)
	if err := ctx.Err(); err != nil {
		return nil, err
	}

	for _, f := range result.Findings {
		out.Findings = append(out.Findings, pushgen.FindingMessage(f))
	}
	out.Truncated = len(out.Objects) > maxItems || len(out.Findings) > maxItems
	out.Objects, out.Findings = out.Objects[:min(len(out.Objects), maxItems)], out.Findings[:min(len(out.Findings), maxItems)]
	moved := joinersAndLeavers(before, after)
	groups := compare(out, before, after, len(moved) > 0)
	return out, addAccessChanges(ctx, out, groups, newCallers(groups, moved, before, after))
}

// apply makes the draft what the cluster would be after kubectl apply, and returns the changes.
func apply(out *ambitv1.PreviewResponse, draft *watcher.Draft, documents []watcher.Document, reports []watcher.Object) []fact.Change {
	objects, outcomes, wasJudged := reports, make([]string, len(documents)), make([]bool, len(documents))
	for i, d := range documents {
		if d.Unread {
			continue
		}
		old, next := draft.Written(d.Key), d.Item
		next.Fact = applied(old.Fact, next.Fact, edit(d))
		if old.Noted().Injector != nil && next.Notes == nil && !d.Whole && len(d.NullLabels) == 0 {
			next.Notes = old.Notes // labels that the manifest does not mention stay
		}
		switch wasJudged[i] = judged(draft.InForce(d.Key)); {
		case !exists(old):
			outcomes[i] = "created"
		case old.Same(next):
			outcomes[i] = "unchanged"
		default:
			outcomes[i] = "changed"
		}
		objects = append(objects, next)
	}
	changes := draft.Apply(objects)
	for i, d := range documents {
		if d.Unread || d.Err != nil || !wasJudged[i] && !judged(draft.InForce(d.Key)) && d.Noted().Injector == nil {
			outcomes[i] = "ignored"
		}
		note(out, d.Key, outcomes[i])
	}
	return changes
}

// remove makes the draft what the cluster would be after kubectl delete, and returns the changes.
func remove(out *ambitv1.PreviewResponse, draft *watcher.Draft, documents []watcher.Document, live []fact.Change) ([]fact.Change, error) {
	var gone []watcher.Object
	namespaces := map[string]bool{}
	for _, d := range documents {
		if old := draft.Written(d.Key); !d.Unread && exists(old) {
			outcome := "ignored"
			if judged(draft.InForce(d.Key)) || old.Noted().Injector != nil {
				outcome = "deleted"
			}
			note(out, d.Key, outcome)
			gone = append(gone, watcher.Object{Key: d.Key})
			namespaces[d.Key.Name] = namespaces[d.Key.Name] || d.Key.Kind == fact.KindNamespace
		} else if exists(d.Item) {
			return nil, fmt.Errorf("there is no %s to delete", d.Key)
		} else {
			note(out, d.Key, "ignored")
		}
	}
	for _, c := range live { // a namespace takes its objects with it
		if namespaces[c.Key.Namespace] {
			gone = append(gone, watcher.Object{Key: c.Key})
		}
	}
	return draft.Apply(gone), nil
}

// judged is false for no fact, and for a policy that only a waypoint or a gateway enforces.
func judged(f fact.Fact) bool {
	p, isPolicy := f.(*fact.AuthorizationPolicy)
	return f != nil && (!isPolicy || len(p.Targets) == 0)
}

func exists(o watcher.Object) bool { return o.Fact != nil || o.Noted().Injector != nil }

func note(out *ambitv1.PreviewResponse, key fact.Key, outcome string) {
	out.Objects = append(out.Objects, &ambitv1.PreviewObject{Object: sanitize.UTF8(fmt.Sprintf("%.400s", key)), Outcome: outcome})
}

// A mesh holds decoded resources. One that an update leaves equal keeps its pointer.
type mesh struct {
	trustDomain string
	addresses   map[string]*workload.Address
	policies    map[string]*security.Authorization
	enrollments map[string]*ambitv1.Enrollment // by UID
	// pods has the Enrollments by "namespace/name", and unlisted the policies that
	// workloads do not list, by namespace or under "" for the mesh.
	pods     map[string]*ambitv1.Enrollment
	unlisted map[string][]*security.Authorization
}

func newMesh() *mesh {
	return &mesh{addresses: map[string]*workload.Address{}, policies: map[string]*security.Authorization{}, enrollments: map[string]*ambitv1.Enrollment{}}
}

// updated returns a copy with the changes that gen has just made.
func (m *mesh) updated(gen *pushgen.Generator, changes []cache.Change) *mesh {
	m = &mesh{trustDomain: gen.TrustDomain(), addresses: maps.Clone(m.addresses), policies: maps.Clone(m.policies), enrollments: maps.Clone(m.enrollments)}
	for _, c := range changes {
		switch c.Type {
		case cache.Address:
			store(m.addresses, c, &workload.Address{})
		case cache.Authorization:
			store(m.policies, c, &security.Authorization{})
		default:
			store(m.enrollments, c, &ambitv1.Enrollment{})
		}
	}
	m.pods, m.unlisted = make(map[string]*ambitv1.Enrollment, len(m.enrollments)), map[string][]*security.Authorization{}
	for _, e := range m.enrollments {
		m.pods[e.GetNamespace()+"/"+e.GetName()] = e
	}
	for _, p := range m.policies {
		if p.GetScope() == security.Scope_GLOBAL {
			m.unlisted[""] = append(m.unlisted[""], p)
		} else if p.GetScope() == security.Scope_NAMESPACE {
			m.unlisted[p.GetNamespace()] = append(m.unlisted[p.GetNamespace()], p)
		}
	}
	return m
}

func store[M proto.Message](all map[string]M, c cache.Change, fresh M) {
	if c.Resource == nil {
		delete(all, c.Name)
		return
	}
	_ = proto.Unmarshal(c.Resource.Body(), fresh) // pushgen has just encoded it
	if old, ok := all[c.Name]; !ok || !proto.Equal(old, fresh) {
		all[c.Name] = fresh
	}
}

// applying returns the policies of a workload, which may be nil.
func (m *mesh) applying(w *workload.Workload) []*security.Authorization {
	if w == nil {
		return nil
	}
	candidates := slices.Concat(m.unlisted[""], m.unlisted[w.GetNamespace()])
	for _, name := range w.GetAuthorizationPolicies() {
		if p := m.policies[name]; p != nil {
			candidates = append(candidates, p)
		}
	}
	return slices.Compact(access.Applying(slices.Values(candidates), w))
}

// enrollment returns nil for a workload that is not a pod.
func (m *mesh) enrollment(w *workload.Workload) *ambitv1.Enrollment {
	if path := w.GetNamespace() + "/" + w.GetName(); strings.HasSuffix(w.GetUid(), "//Pod/"+path) {
		return m.pods[path]
	}
	return nil
}

// captured reports whether a ztunnel enforces a workload's policies, once the
// nodes have done as they are told.
func (m *mesh) captured(w *workload.Workload) bool {
	if e := m.enrollment(w); e != nil {
		return e.GetMode() == ambitv1.Enrollment_AMBIENT
	}
	return w.GetTunnelProtocol() == workload.TunnelProtocol_HBONE
}

// enforced returns what ztunnel enforces for a workload, given the policies that apply to it.
func (m *mesh) enforced(w *workload.Workload, applying []*security.Authorization) enforcement {
	if !m.captured(w) || len(applying) == 0 {
		return enforcement{}
	}
	return enforcement{applying, m.enrollment(w).GetAmbient().GetBypassInboundCapture()}
}

// compare lists what differs, and returns the workloads whose access may. If some
// callers gain or lose their identity, those are all that have a policy.
func compare(out *ambitv1.PreviewResponse, before, after *mesh, callersMove bool) []*group {
	var workloads, nodes, services []string
	groups := grouping{}
	all := maps.Clone(before.addresses)
	maps.Copy(all, after.addresses)
	for name, address := range all {
		same := before.addresses[name] == after.addresses[name]
		w := address.GetWorkload()
		if w == nil {
			if !same {
				services = append(services, name)
			}
			continue
		}
		was, is := before.addresses[name].GetWorkload(), after.addresses[name].GetWorkload()
		old, next := before.applying(was), after.applying(is)
		path := w.GetNamespace() + "/" + w.GetName()
		// A pod outside the discovery selectors has no workload, and still takes calls.
		stays := (was != nil || before.enrollment(w) != nil) && (is != nil || after.enrollment(w) != nil)
		if from, to := before.enforced(was, old), after.enforced(is, next); stays && (!from.equal(to) || callersMove && len(to.policies) > 0) {
			groups.add(path, w, from, to)
		}
		if same && slices.Equal(old, next) && before.enrollment(w).GetMode() == after.enrollment(w).GetMode() {
			continue
		}
		if workloads = append(workloads, path); w.GetNode() != "" {
			nodes = append(nodes, w.GetNode())
		}
		if !before.captured(was) && !after.captured(is) {
			out.Uncaptured++
		}
	}

	type move struct {
		from, to ambitv1.Enrollment_Mode
		reason   string
	}
	moves := map[move][]string{}
	for path, e := range after.pods {
		old := before.pods[path]
		if old.GetMode() != e.GetMode() {
			m := move{old.GetMode(), e.GetMode(), e.GetReason()}
			moves[m] = append(moves[m], path)
		}
		if old.GetMode() != e.GetMode() || !proto.Equal(old.GetAmbient(), e.GetAmbient()) || !proto.Equal(old.GetSidecar(), e.GetSidecar()) {
			workloads, nodes = append(workloads, path), append(nodes, e.GetNode())
		}
	}
	for m, pods := range moves {
		out.Modes = append(out.Modes, &ambitv1.ModeChange{From: m.from, To: m.to, Reason: m.reason, Pods: status.FirstNames(pods, maxNestedNames)})
	}
	slices.SortFunc(out.Modes, func(a, b *ambitv1.ModeChange) int { return cmp.Compare(a.Pods.Names[0], b.Pods.Names[0]) })
	if len(out.Modes) > maxItems {
		out.Modes, out.Truncated = out.Modes[:maxItems], true
	}
	out.Workloads, out.Nodes, out.Services = status.FirstNames(workloads, maxNames), status.FirstNames(nodes, maxNames), status.FirstNames(services, maxNames)
	return groups.sorted()
}
