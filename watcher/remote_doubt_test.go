package watcher

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// withRemote returns remotes that have started, and one of them. No doubt resolves by itself.
func withRemote() (*remotes, *remote) {
	local := store.New(store.Options{})
	local.MarkSynced()
	m := newRemotes(local, Options{}.withDefaults())
	m.Take()
	m.byID["east"] = &remote{id: "east"}
	return m, m.byID["east"]
}

func TestADoubtLastsUntilItsLastCallerIsConfirmed(t *testing.T) {
	m, r := withRemote()
	latest, confirmed, passes := time.Now(), time.Time{}, 0
	first := m.doubt(r, latest)
	m.resolve(t.Context(), r, r.doubt, func(_ context.Context, _ *remote, since time.Time) error {
		if waits := m.ask(since)[r]; waits != (passes > 0) {
			t.Errorf("after %d confirmations, a new caller waits: %t", passes, waits)
		}
		if confirmed, passes = since, passes+1; passes < 10 {
			latest = latest.Add(time.Second)
			m.doubt(r, latest)
		}
		return nil
	})
	if <-first.Ended; confirmed.Before(latest) || r.holds != 0 {
		t.Errorf("it ends %v short of its last caller, with %d holds", latest.Sub(confirmed), r.holds)
	}
}

func TestADoubtHoldsBackAQueueThatWasTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pods = 3 * maxRemoteChanges
		m, r := withRemote()
		r.store = m.newStore()
		put := func(count int, node string) {
			for i := range count {
				r.store.Put(store.Item{Key: fact.Key{Kind: fact.KindPod, Namespace: "shop", Name: fmt.Sprint(i)}, Fact: &fact.Pod{Node: node}})
			}
		}
		put(pods, "old")
		r.store.MarkSynced()
		sent, _ := m.Take()

		doubts := make(chan []Doubt, 1)
		go func() { doubts <- (&Watcher{remotes: m}).Doubts(t.Context(), time.Now()) }()
		if time.Sleep(2 * remoteWait); len(doubts) > 0 {
			t.Error("a proxy resumes before the batch under way is committed")
		}
		m.Done()
		<-doubts
		put(pods/2, "new")
		changes, _ := m.Take()
		if m.Done(); len(changes) > 0 {
			t.Fatalf("%d changes leave during a doubt", len(changes))
		}

		go m.resolve(t.Context(), r, r.doubt, func(context.Context, *remote, time.Time) error { return nil })
		synctest.Wait()
		for range 2 * pods / maxRemoteChanges {
			changes, _ := m.Take()
			m.Done()
			for _, c := range changes {
				if now := r.store.Fact(fact.Key{Kind: c.Key.Kind, Namespace: c.Key.Namespace, Name: c.Key.Name}); !fact.Equal(c.Fact, now) {
					t.Fatalf("after the doubt, %v is %v, and not %v", c.Key, c.Fact, now)
				}
			}
			sent = append(sent, changes...)
		}
		<-m.doubtEnded
		nodes := map[string]string{}
		for _, c := range sent {
			nodes[c.Key.Name] = c.Fact.(*fact.Pod).Node
		}
		for i := range pods {
			if got := nodes[fmt.Sprint(i)]; got == "" || (got == "new") != (i < pods/2) {
				t.Fatalf("pod %d ends on the node %q", i, got)
			}
		}
	})
}
