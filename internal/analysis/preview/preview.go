// Package preview says what applying some manifests would do to a mesh.
//
// It runs the facts through a generator of its own, applies the manifests to that, and
// compares the resources. It shares the facts with the replica, and keeps only a summary
// of each resource.
package preview

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	"github.com/ambit-mesh/ambit/internal/base/union"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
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

	gen, before := pushgen.New(opts), newMesh()
	if err := gen.Load(ctx, live, before.update); err != nil {
		return nil, err
	}
	before.trustDomain = gen.TrustDomain()
	unmatched := map[fact.Finding]bool{}
	for _, f := range gen.UnmatchedSelectors() {
		unmatched[f] = true
	}
	result := gen.Apply(changes)
	result.Findings = append(result.Findings, slices.DeleteFunc(gen.UnmatchedSelectors(), func(f fact.Finding) bool { return unmatched[f] })...)
	trustDomain := gen.TrustDomain() // from here on gen is garbage, which leaves room for the clone
	after := before.clone()
	after.trustDomain = trustDomain
	after.update(result.Changes)
	if err := ctx.Err(); err != nil {
		return nil, err
	}

	for _, f := range result.Findings[:min(len(result.Findings), maxItems)] {
		out.Findings = append(out.Findings, pushgen.FindingMessage(f))
	}
	out.Truncated = len(out.Objects) > maxItems || len(result.Findings) > maxItems
	out.Objects = out.Objects[:min(len(out.Objects), maxItems)]
	moved := joinersAndLeavers(before, after)
	work := &work{ctx: ctx}
	groups := compare(out, before, after, len(moved) > 0, work)
	addAccessChanges(out, groups, newCallers(groups, moved, before, after), work)
	out.Truncated = out.Truncated || work.done > maxWork
	return out, ctx.Err()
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

// compare lists what differs, and returns the workloads whose access may. If some
// callers gain or lose their identity, those are all that have a policy.
func compare(out *ambitv1.PreviewResponse, beforeMesh, afterMesh *mesh, callersMove bool, work *work) []*group {
	var workloads, nodes, services []string
	lists, groups := policyLists{}, grouping{}
	before, after := newPolicyIndex(beforeMesh, lists), newPolicyIndex(afterMesh, lists)
	for name := range union.Keys(before.services, after.services) {
		if before.services[name] != after.services[name] {
			services = append(services, name)
		}
	}
	for name := range union.Keys(before.workloads, after.workloads) {
		was, is := before.workloads[name], after.workloads[name]
		w := cmp.Or(is, was)
		// A pod outside the discovery selectors has no workload, and still takes calls.
		stays := (was.exists() || before.podOf(w).exists()) && (is.exists() || after.podOf(w).exists())
		if from, to := before.enforced(was), after.enforced(is); stays && (from != to || callersMove && to != enforcement{}) {
			groups.add(w, from, to, work)
		}
		if was.hash == is.hash && before.applying(was) == after.applying(is) && before.podOf(w).traits().mode == after.podOf(w).traits().mode {
			continue
		}
		if workloads = append(workloads, w.path); w.node.Value() != "" {
			nodes = append(nodes, w.node.Value())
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
	for path, pod := range after.pods {
		was, is := before.pods[path].traits(), pod.traits()
		if was.mode != is.mode {
			m := move{was.mode, is.mode, is.reason}
			moves[m] = append(moves[m], path)
		}
		if was.mode != is.mode || was.redirect != is.redirect {
			workloads, nodes = append(workloads, path), append(nodes, pod.node.Value())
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
