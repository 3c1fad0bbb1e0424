package watcher

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

func TestALargeClusterJoinsAndLeavesInPartsBesideOtherChanges(t *testing.T) {
	local := store.New(store.Options{})
	local.MarkSynced()
	m := newRemotes(local, Options{}.withDefaults())
	m.Take()
	add := func(id string, pods int) *remote {
		r := &remote{id: id, feed: feed{store: m.newStore()}}
		for i := range pods {
			r.store.Put(store.Item{Key: fact.Key{Kind: fact.KindPod, Namespace: "shop", Name: fmt.Sprint(i)}, Fact: &fact.Pod{}})
		}
		r.store.Put(store.Item{Key: fact.Key{Kind: fact.KindNamespace, Name: "shop"}, Fact: &fact.Namespace{}},
			store.Item{Key: fact.ClusterKey(""), Fact: &fact.Cluster{Whole: true}})
		r.store.MarkSynced()
		m.byID[id] = r
		return r
	}
	large, small := add("large", 5000), add("small", 0)
	// drain returns the kinds of the large cluster's changes in their order, with one for each run.
	drain := func() (order []fact.Kind) {
		for batch := 0; batch == 0 || len(large.queue) > 0; batch++ {
			node := store.Item{Key: fact.Key{Kind: fact.KindNode, Name: fmt.Sprint(len(m.byID), large.leaving, batch)}, Fact: &fact.Node{}}
			local.Put(node)
			small.store.Put(node)
			changes, _ := m.Take()
			if m.Done(); len(changes) > 1+maxRemoteChanges {
				t.Fatalf("a batch has %d changes", len(changes))
			}
			others := 0
			for _, c := range changes {
				if c.Key.Cluster == "large" {
					order = append(order, c.Key.Kind)
				} else if c.Key.Name == node.Key.Name {
					others++
				}
			}
			if others != 2 {
				t.Fatalf("batch %d has %d of the other clusters' two changes", batch, others)
			}
		}
		if len(order) != 5002 {
			t.Errorf("got %d changes, want 5002", len(order))
		}
		return slices.Compact(order)
	}
	if got, want := drain(), []fact.Kind{fact.KindNamespace, fact.KindPod, fact.KindCluster}; !slices.Equal(got, want) {
		t.Errorf("it joins in the order %v, want %v", got, want)
	}
	large.active = &connection{stop: func() {}}
	m.disconnect(large)
	large.leaving = true
	if got, want := drain(), []fact.Kind{fact.KindCluster, fact.KindPod, fact.KindNamespace}; !slices.Equal(got, want) || m.byID["large"] != nil {
		t.Errorf("it leaves in the order %v, want %v, and is then %v", got, want, m.byID["large"])
	}
}
