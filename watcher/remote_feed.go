package watcher

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/kube"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// maxRemoteChanges bounds what the remote clusters add to a batch other than the first. So one
// that joins or leaves holds up a local change for milliseconds, however large it is.
// A Service counts as several, since it rebuilds its pods.
const maxRemoteChanges, serviceWeight = 512, 8

// maxLate is how long after the start a cluster's first state still counts as a part of the replica's.
const maxLate = 2 * time.Minute

// A feed carries the changes of one remote cluster into the batches.
type feed struct {
	// store is nil until the cluster has been read.
	store *store.Store
	// queue is what is left of the changes that were last taken from taken, and observed when they came.
	queue    []fact.Change
	taken    *store.Store
	observed time.Time
	// outdated says that a doubt has come since. The queue then waits to be merged with newer changes.
	outdated bool
	// inBatch says that the batch under way has some of it.
	inBatch bool
	// late says that the cluster was there at the start, and that the batches have yet to have all of its first state.
	late bool
	// holds counts the reasons to take no more for now.
	holds int
	// changed is when a batch last had a change of the cluster, or else when it was added.
	changed atomic.Pointer[time.Time]
}

func (f *feed) canTake() bool {
	return f.holds == 0 && f.store != nil && (f.taken == nil || f.outdated) && !f.store.Busy() && (f.outdated || f.store.HasBatch())
}

func (f *feed) draining() bool { return len(f.queue) > 0 && !f.outdated }

// take returns the store's changes, and those of an outdated queue that they leave in force.
func (f *feed) take(id string) []fact.Change {
	changes, observed := f.store.Take()
	changes = inCluster(id, changes)
	if f.taken = f.store; !f.outdated {
		f.observed = observed
		return changes
	}
	newer := make(map[fact.Key]bool, len(changes))
	for _, c := range changes {
		newer[c.Key] = true
	}
	f.outdated = false
	return append(slices.DeleteFunc(f.queue, func(c fact.Change) bool { return newer[c.Key] }), changes...)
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

// A long queue leaves in parts, and each must leave a state that is no older than the one before,
// even for a proxy that had the cluster from another replica. On the local network a pod must find
// its Services there. On another, a Service must find all its pods, since they are served as one.
var (
	nearOrder = []fact.Kind{fact.KindNamespace, fact.KindNode, fact.KindRuntimeClass, fact.KindGateway, fact.KindService, fact.KindEndpointSlice, fact.KindPod}
	farOrder  = []fact.Kind{fact.KindNamespace, fact.KindNode, fact.KindRuntimeClass, fact.KindGateway, fact.KindEndpointSlice, fact.KindPod, fact.KindService}
)

// place returns the turn of a change. Deletions come after the rest and in reverse, and the
// cluster is whole only while all of its pods are there.
func place(c fact.Change, order []fact.Kind) int {
	i, n := slices.Index(order, c.Key.Kind), len(order) // -1 for a report
	switch cluster, _ := c.Fact.(*fact.Cluster); {
	case cluster != nil && cluster.Whole:
		return 2*n + 3
	case c.Key.Kind == fact.KindCluster:
		return 0
	case c.Fact == nil:
		return 2*n + 1 - i
	default:
		return i + 2
	}
}

// inOrder takes time in proportion to the changes, which may be a whole cluster's.
func inOrder(changes []fact.Change, order []fact.Kind) []fact.Change {
	if len(changes) < 2 {
		return changes
	}
	starts, sorted := make([]int, 2*len(order)+5), make([]fact.Change, len(changes))
	for _, c := range changes {
		starts[place(c, order)+1]++
	}
	for i := 1; i < len(starts); i++ {
		starts[i] += starts[i-1]
	}
	for _, c := range changes {
		at := &starts[place(c, order)]
		sorted[*at], *at = c, *at+1
	}
	return sorted
}

// fitting returns how many changes of a queue fit in some room, and what they take of it. One always does.
func fitting(queue []fact.Change, room int) (n, taken int) {
	for _, c := range queue {
		weight := 1
		if c.Key.Kind == fact.KindService {
			weight = serviceWeight
		}
		if n > 0 && taken+weight > room {
			break
		}
		n, taken = n+1, taken+weight
	}
	return n, taken
}

// Ready, Take and Done are those of the local store, with the remote clusters' changes added.
func (m *remotes) Ready() <-chan struct{} { return m.local.Ready() }

func (m *remotes) Take() ([]fact.Change, time.Time) {
	changes, observed := m.local.Take()
	network := kube.NetworkOf(m.local, m.opts.Reader)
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
			order := nearOrder
			if r.active != nil && r.active.source.Network() != network {
				order = farOrder
			}
			r.queue = inOrder(r.take(r.id), order)
		}
		if r.inBatch = r.draining(); r.inBatch {
			waiting = append(waiting, r)
		}
	}
	// The short queues leave whole, and the long ones share the rest.
	slices.SortFunc(waiting, func(a, b *remote) int { return cmp.Compare(len(a.queue), len(b.queue)) })
	room := maxRemoteChanges
	var late []fact.Change
	for i, r := range waiting {
		n, taken := len(r.queue), 0
		if m.started {
			n, taken = fitting(r.queue, room/(len(waiting)-i))
		}
		if len(changes)+len(late) == 0 || r.observed.Before(observed) {
			observed = r.observed
		}
		if r.late && m.started && time.Since(r.added) < maxLate {
			late = append(late, r.queue[:n]...)
		} else {
			changes = append(changes, r.queue[:n]...)
		}
		r.queue, room = r.queue[n:], room-taken
		r.changed.Store(new(time.Now()))
	}
	m.started, m.late = true, len(late)
	return append(changes, late...), observed
}

// lateApart hands on the late changes of a batch as a batch of their own.
func (m *remotes) lateApart(handle func(Batch)) func(Batch) {
	return func(b Batch) {
		n := len(b.Changes) - m.late
		if n > 0 || m.late == 0 {
			handle(Batch{Changes: b.Changes[:n:n], Observed: b.Observed, Taken: b.Taken})
		}
		if m.late > 0 {
			b.Changes, b.Late = b.Changes[n:], true
			handle(b)
		}
	}
}

func (m *remotes) Done() {
	m.local.Done()
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, r := range m.byID {
		if r.inBatch = false; r.taken != nil && len(r.queue) == 0 && !r.taken.Busy() {
			r.taken.Done()
			r.taken, r.queue, r.late = nil, nil, false
		}
		switch {
		case r.draining() || r.canTake():
			m.local.Wake()
		case r.leaving && r.holds == 0 && r.taken == nil && (r.store == nil || !r.store.HasBatch()):
			delete(m.byID, id)
		}
	}
}
