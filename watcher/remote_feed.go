package watcher

import (
	"cmp"
	"slices"
	"time"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// maxRemoteChanges bounds what the remote clusters add to a batch other than the first. So one
// that joins or leaves holds up a local change for milliseconds, however large it is.
const maxRemoteChanges = 512

// A feed carries the changes of one remote cluster into the batches.
type feed struct {
	// store is nil until the cluster has been read.
	store *store.Store
	// queue is what is left of the changes that were last taken from taken, and observed when they came.
	queue    []fact.Change
	taken    *store.Store
	observed time.Time
	// holds counts the reasons to take no more for now.
	holds int
	// changed is when a batch last had a change of the cluster, or else when it was added.
	changed time.Time
}

func (f *feed) canTake() bool {
	return f.taken == nil && f.holds == 0 && f.store != nil && !f.store.Busy() && f.store.HasBatch()
}

// inCluster names the cluster in the facts of its store.
func inCluster(id string, changes []fact.Change) []fact.Change {
	for i := range changes {
		c := &changes[i]
		if c.Key.Cluster = id; c.Key.Kind == fact.KindCluster {
			c.Key = fact.ClusterKey(id)
		} else if report, ok := c.Fact.(*fact.Report); ok {
			findings := slices.Clone(report.Findings)
			for j := range findings {
				findings[j].Object += fact.InCluster(id)
			}
			c.Fact = &fact.Report{Findings: findings}
		}
	}
	return changes
}

// feedOrder places a change so that every part of a long queue leaves a state that makes sense:
// an object comes after those that it depends on and goes before them, and the cluster is whole
// only while all of its pods are there.
func feedOrder(c fact.Change) int {
	n := len(kinds.Remote)
	if c.Key.Kind == fact.KindCluster {
		if cluster, ok := c.Fact.(*fact.Cluster); ok && cluster.Whole {
			return 2*n + 3
		}
		return 0
	}
	i := slices.IndexFunc(kinds.Remote, func(k *kinds.Kind) bool { return k.Name == c.Key.Kind })
	if c.Fact == nil {
		return 2*n + 1 - i
	}
	return i + 2 // a report has the index -1
}

// inFeedOrder takes time in proportion to the changes, which may be a whole cluster's.
func inFeedOrder(changes []fact.Change) []fact.Change {
	if len(changes) < 2 {
		return changes
	}
	starts, sorted := make([]int, 2*len(kinds.Remote)+5), make([]fact.Change, len(changes))
	for _, c := range changes {
		starts[feedOrder(c)+1]++
	}
	for i := 1; i < len(starts); i++ {
		starts[i] += starts[i-1]
	}
	for _, c := range changes {
		at := &starts[feedOrder(c)]
		sorted[*at], *at = c, *at+1
	}
	return sorted
}

// Ready, Take and Done are those of the local store, with the remote clusters' changes added.
func (m *remotes) Ready() <-chan struct{} { return m.local.Ready() }

func (m *remotes) Take() ([]fact.Change, time.Time) {
	changes, observed := m.local.Take()
	m.mu.Lock()
	defer m.mu.Unlock()
	rescope := slices.ContainsFunc(changes, func(c fact.Change) bool {
		return c.Key.Kind == fact.KindMesh || c.Key.Kind == fact.KindNamespace && c.Key.Name == m.opts.Reader.MeshKey().Namespace
	})
	var waiting []*remote
	for _, r := range m.byID {
		for _, c := range [...]*connection{r.active, r.next} {
			if c != nil && rescope {
				c.source.Rescope()
			}
		}
		if r.canTake() {
			r.taken = r.store
			r.queue, r.observed = r.store.Take()
			r.queue = inFeedOrder(inCluster(r.id, r.queue))
		}
		if len(r.queue) > 0 {
			waiting = append(waiting, r)
		}
	}
	// The short queues leave whole, and the long ones share the rest.
	slices.SortFunc(waiting, func(a, b *remote) int { return cmp.Compare(len(a.queue), len(b.queue)) })
	room := maxRemoteChanges
	for i, r := range waiting {
		n := len(r.queue)
		if m.started {
			n = min(n, room/(len(waiting)-i))
		}
		if len(changes) == 0 || r.observed.Before(observed) {
			observed = r.observed
		}
		changes, r.queue, r.changed, room = append(changes, r.queue[:n]...), r.queue[n:], time.Now(), room-n
	}
	m.started = true
	return changes, observed
}

func (m *remotes) Done() {
	m.local.Done()
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, r := range m.byID {
		if r.taken != nil && len(r.queue) == 0 && !r.taken.Busy() {
			r.taken.Done()
			r.taken, r.queue = nil, nil
		}
		switch {
		case len(r.queue) > 0 || r.canTake():
			m.local.Wake()
		case r.leaving && r.holds == 0 && r.taken == nil && (r.store == nil || !r.store.HasBatch()):
			delete(m.byID, id)
		}
	}
}
