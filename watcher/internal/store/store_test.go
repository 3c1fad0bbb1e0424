package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

func class(name, handler string) Item {
	return Item{Key: fact.Key{Kind: fact.KindRuntimeClass, Name: name}, Fact: &fact.RuntimeClass{Handler: handler}}
}

func expect(t *testing.T, s *Store, want string) {
	t.Helper()
	changes, _ := s.Take()
	var got []string
	for _, c := range changes {
		switch f := c.Fact.(type) {
		case *fact.RuntimeClass:
			got = append(got, c.Key.Name+"="+f.Handler)
		case *fact.Report:
			got = append(got, f.Findings[0].Code)
		default:
			got = append(got, "-"+c.Key.Name)
		}
	}
	if slices.Sort(got); strings.Join(got, " ") != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestIrrelevantUpdateStopsAtTheStore(t *testing.T) {
	s := New(Options{})
	if s.Put(class("a", "1")); len(s.Ready()) != 0 {
		t.Fatal("a batch is ready before the store has synced")
	}
	s.MarkSynced()
	<-s.Ready()
	if _, batch := s.Written(class("a", "").Key); s.IsDone(batch) {
		t.Fatal("an object counts as delivered before the first batch is taken")
	}
	expect(t, s, "a=1")
	s.Put(class("a", "1"))
	if events, irrelevant := s.Counts(); len(s.Ready()) != 0 || events != 2 || irrelevant != 1 {
		t.Fatalf("an equal fact woke the consumer, or was miscounted: %d of %d irrelevant", irrelevant, events)
	}
	s.Put(class("a", "2"), class("a", "1"))
	expect(t, s, "")
}

func TestReplaceGivesOnlyDifferences(t *testing.T) {
	s := New(Options{})
	s.Put(class("a", "1"), class("b", "1"), class("c", "1"))
	s.Take()
	s.Replace(fact.KindRuntimeClass, []Item{class("a", "1"), class("b", "2"), class("d", "1")})
	expect(t, s, "-c b=2 d=1")
	s.Replace(fact.KindNode, nil)
	expect(t, s, "")
}

func TestUnreadableObjectKeepsItsLastGoodFact(t *testing.T) {
	s, good := New(Options{}), class("a", "1")
	bad := Item{Key: good.Key, Err: errors.New("bad")}
	s.Put(good, bad)
	expect(t, s, "a=1 invalid-object")
	s.Put(good)
	expect(t, s, "-RuntimeClass a")
	s.Put(bad)
	expect(t, s, "invalid-object")
	s.Replace(fact.KindRuntimeClass, nil)
	expect(t, s, "-RuntimeClass a -a")
}

func TestAPolicyEditDoesNotResolveOtherNamespaces(t *testing.T) {
	allow := func(namespace string, i int, notes *Notes) Item {
		selector := fact.Selector{Present: true, HasLabels: true, Labels: fact.NewLabels(map[string]string{"app": fmt.Sprint(i)})}
		return Item{
			Key:  fact.Key{Kind: fact.KindAuthorizationPolicy, Namespace: namespace, Name: fmt.Sprint(i, notes != nil)},
			Fact: &fact.AuthorizationPolicy{Selector: selector, Rules: []fact.Rule{{}}}, Notes: notes,
		}
	}
	mislabelled := &Notes{Labelled: true, Revision: "typo"}
	cost := func(n int) float64 {
		s := New(Options{})
		var items []Item
		for i := range n {
			items = append(items, allow("shop", i, mislabelled), allow("shop", n-1+i, nil))
		}
		s.Put(items...)
		// Only the last shares its workloads with another ALLOW, and so must add no caller.
		for i, want := range map[int]int{0: 1, n - 1: 0} {
			if p := s.Fact(allow("shop", i, mislabelled).Key).(*fact.AuthorizationPolicy); len(p.Rules) != want {
				t.Errorf("policy %d of %d has %d rules in force, want %d", i, n, len(p.Rules), want)
			}
		}
		return testing.AllocsPerRun(5, func() { s.Put(allow("other", 0, nil)) })
	}
	if small, large := cost(10), cost(1000); large > small*1.2 {
		t.Errorf("an edit costs %v allocations beside 10 mislabelled policies, and %v beside 1000", small, large)
	}
}
