package admin

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// podFlips returns a function that has a journal record one more change to a pod, and does nothing else.
func podFlips(t testing.TB) (*journal, func()) {
	pod := fixture.Set(t, fixture.Pod("a/p", "node", fixture.IP(1), "app=a"))
	p, next := newPipeline(pod), fixture.Set(t, fixture.Pod("a/p", "node", fixture.IP(2), "app=a"))
	p.apply(fixture.Set(t, fixture.Policy("a/edit", "", "80")))
	commit := cache.Commit{Stamp: &cache.Stamp{}, Changed: 1}
	return &p.journal, func() {
		p.journal.before(p.gen, next)
		p.journal.after(next, commit, nil)
	}
}

func TestChurnCostsTheJournalNothingAndPushesNoEditOut(t *testing.T) {
	j, flip := podFlips(t)
	started := j.routine.since
	for range maxEntries + 1 {
		flip()
	}
	if allocations := testing.AllocsPerRun(1000, flip); allocations > 0 {
		t.Errorf("recording a pod's change takes %v allocations", allocations)
	}
	if j.routine.len != maxEntries || j.routine.since != j.routine.at(0).at || j.edits.len != 1 || j.edits.since != started {
		t.Errorf("it has %d routine changes and %d edits, since %d and %d", j.routine.len, j.edits.len, j.routine.since-started, j.edits.since-started)
	}
}

func TestLargeEditsAreBoundedByTheirSize(t *testing.T) {
	p := newPipeline(nil)
	for i := range 40 {
		value := fmt.Sprint(i, strings.Repeat("x", 1<<20))
		policy := &fact.AuthorizationPolicy{Rules: []fact.Rule{{{{{Attribute: fact.SourceNamespace, Values: []string{value}}}}}}}
		policy.Targets = []fact.Key{{Kind: fact.KindService, Namespace: "a", Name: "s"}} // so that it need not be converted
		p.apply([]fact.Change{{Key: fact.Key{Kind: fact.KindAuthorizationPolicy, Namespace: "a", Name: "p"}, Fact: policy}})
	}
	if q := &p.journal.edits; q.len == 0 || q.len > maxEditBytes>>20 || q.since > q.at(0).at {
		t.Errorf("it has %d edits of %d bytes", q.len, q.bytes)
	}
}

func BenchmarkJournalOfAPod(b *testing.B) {
	_, flip := podFlips(b)
	b.ReportAllocs()
	for b.Loop() {
		flip()
	}
}
