package pushgen

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A subject is something that has findings of its own.
type subject struct {
	key    fact.Key
	aspect aspect
}

// findings holds the current findings. Many subjects can have the same one, as
// the pods of a Deployment do, and it then counts once.
type findings struct {
	by    map[subject][]fact.Finding
	count map[fact.Finding]int
	// raised and released are of the batch at hand.
	raised, released []fact.Finding
	// sorted has the keys of count, or is nil if they have changed since all was called.
	sorted []fact.Finding
}

func (f *findings) set(s subject, list []fact.Finding) {
	f.released = append(f.released, f.by[s]...)
	if len(list) == 0 {
		delete(f.by, s)
		return
	}
	f.by[s] = list
	for _, finding := range list {
		if f.count[finding]++; f.count[finding] == 1 {
			f.raised, f.sorted = append(f.raised, finding), nil
		}
	}
}

// settle ends a batch and returns the findings that were not there before it.
func (f *findings) settle() []fact.Finding {
	for _, finding := range f.released {
		if f.count[finding]--; f.count[finding] == 0 {
			delete(f.count, finding)
			f.sorted = nil
		}
	}
	raised := f.raised
	f.raised, f.released = nil, nil
	slices.SortFunc(raised, compareFindings)
	return raised
}

func (f *findings) all() []fact.Finding {
	if f.sorted == nil {
		f.sorted = slices.SortedFunc(maps.Keys(f.count), compareFindings)
	}
	return slices.Clone(f.sorted)
}

func compareFindings(a, b fact.Finding) int {
	return cmp.Or(cmp.Compare(a.Object, b.Object), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Effect, b.Effect))
}

// maxAlike bounds the findings of one sort that one object raises.
const maxAlike = 16

// few drops repeated findings. Of each sort it keeps the first few, and the last of
// those counts the rest.
func few(list []fact.Finding) (kept []fact.Finding) {
	if len(list) < 2 {
		return list
	}
	type tally struct{ count, last int }
	seen, sorts := map[fact.Finding]bool{}, map[fact.Finding]tally{}
	for _, f := range list {
		if seen[f] {
			continue
		}
		seen[f] = true
		sort := fact.Finding{Code: f.Code, Closed: f.Closed, Departs: f.Departs}
		t := sorts[sort]
		if t.count++; t.count <= maxAlike {
			t.last, kept = len(kept), append(kept, f)
		}
		sorts[sort] = t
	}
	for _, t := range sorts {
		if t.count > maxAlike {
			kept[t.last].Effect += moreAlike(t.count - maxAlike)
		}
	}
	return kept
}

func moreAlike(n int) string { return fmt.Sprintf(" %d more findings like this one are left out.", n) }

// reportInvalid reports an object, or a part of one, that is not served.
func (r *run) reportInvalid(effect string) {
	r.findings = append(r.findings, fact.Finding{
		Code: fact.CodeInvalidObject, Object: r.key.String(), Effect: effect, Fix: "Correct the object.", Closed: true,
	})
}

// title names the object in a finding. Pods that were made from one template
// are named together, so that their churn raises nothing new.
func (o *object) title() string {
	if pod, ok := o.fact.(*fact.Pod); ok && pod.WorkloadName != pod.Name {
		return "Pods of " + pod.Namespace + "/" + pod.WorkloadName + fact.InCluster(o.key.Cluster)
	}
	return o.key.String()
}
