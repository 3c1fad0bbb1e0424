package admin

import (
	"container/list"
	"maps"
	"slices"
	"time"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	// maxChanges is how many changes to objects other than policies are remembered.
	maxChanges = 8192
	// maxPolicyWeight bounds the remembered policies and their nodes, together.
	maxPolicyWeight = 1 << 16
	// recentFor is how long a node stays affected by a policy that has left it, once
	// that policy has changed again.
	recentFor = 15 * time.Minute
)

// A History remembers the cache revision of each recent change, and which nodes a
// policy covered before. The zero value is ready. It is not safe for concurrent use.
type History struct {
	// changes is a ring, so that a pod event costs one store.
	changes []change
	next    int
	// policies points into order, which has the least recently changed first.
	policies map[fact.Key]*list.Element
	order    list.List
	weight   int
	// forgotten is the newest revision that has been dropped from each.
	forgottenChange, forgottenPolicy uint64

	// before has the nodes of the policies of the batch at hand, for as many as can be remembered.
	before map[fact.Key][]string

	journal journal
}

// A change has the revision 0 if it altered no resource.
type change struct {
	key      fact.Key
	revision uint64
}

type policyRecord struct {
	change
	nodes map[string]nodeChange
}

// A nodeChange is the latest change to a policy that affected a node.
type nodeChange struct {
	revision uint64
	unix     int64
}

func isPolicy(key fact.Key) bool {
	return key.Kind == fact.KindAuthorizationPolicy || key.Kind == fact.KindPeerAuthentication
}

// Before is called before the generator is given a batch.
func (h *History) Before(gen *pushgen.Generator, changes []fact.Change) {
	h.journal.before(gen, changes)
	weight := 0
	for _, c := range changes {
		if !isPolicy(c.Key) || weight > maxPolicyWeight {
			continue
		}
		if h.before == nil {
			h.before = map[fact.Key][]string{}
		}
		if h.before[c.Key] = nil; gen.Has(c.Key) {
			h.before[c.Key] = gen.NodesOf(c.Key)
		}
		weight += len(h.before[c.Key])
	}
}

// After is called once that batch has been committed.
func (h *History) After(gen *pushgen.Generator, changes []fact.Change, commit cache.Commit) {
	if h.policies == nil { // the first state is no change
		h.journal.after(changes, commit, nil)
		h.policies, h.before = map[fact.Key]*list.Element{}, nil
		return
	}
	var revision uint64
	if commit.Changed > 0 {
		revision = commit.Revision
	}
	weight := 0
	for _, c := range changes {
		switch {
		case c.Key.Cluster != "": // nobody asks about it, and it would push out what they do
		case isPolicy(c.Key):
			nodes, known := h.before[c.Key]
			if !known || weight > maxPolicyWeight { // it would only push out others of this batch
				h.forgetPolicy(change{c.Key, revision})
				delete(h.before, c.Key)
				continue
			}
			if c.Fact != nil {
				after := gen.NodesOf(c.Key)
				nodes, weight = append(nodes, after...), weight+len(after)
			}
			h.notePolicy(change{c.Key, revision}, nodes)
			h.before[c.Key] = nodes
		case len(h.changes) < maxChanges:
			h.changes = append(h.changes, change{c.Key, revision})
		default:
			h.forgottenChange = max(h.forgottenChange, h.changes[h.next].revision)
			h.changes[h.next], h.next = change{c.Key, revision}, (h.next+1)%maxChanges
		}
	}
	h.journal.after(changes, commit, func(policy fact.Key) ([]string, bool) {
		nodes, known := h.before[policy]
		slices.Sort(nodes)
		return slices.Clone(slices.Compact(nodes)), known
	})
	h.before = nil
}

func (h *History) notePolicy(c change, nodes []string) {
	record := &policyRecord{c, map[string]nodeChange{}}
	if e := h.policies[c.key]; e != nil {
		record = h.drop(e)
	}
	if now := time.Now(); c.revision > 0 {
		record.revision = c.revision
		maps.DeleteFunc(record.nodes, func(_ string, t nodeChange) bool { return t.unix < now.Add(-recentFor).Unix() })
		for _, node := range nodes {
			record.nodes[node] = nodeChange{c.revision, now.Unix()}
		}
	}
	h.policies[c.key] = h.order.PushBack(record)
	for h.weight += record.weight(); h.weight > maxPolicyWeight && h.order.Len() > 1; {
		h.forgottenPolicy = max(h.forgottenPolicy, h.drop(h.order.Front()).revision)
	}
}

func (h *History) forgetPolicy(c change) {
	if e := h.policies[c.key]; e != nil {
		c.revision = max(c.revision, h.drop(e).revision)
	}
	h.forgottenPolicy = max(h.forgottenPolicy, c.revision)
}

func (r *policyRecord) weight() int { return 8 + len(r.nodes) }

func (h *History) drop(e *list.Element) *policyRecord {
	record := h.order.Remove(e).(*policyRecord)
	delete(h.policies, record.key)
	h.weight -= record.weight()
	return record
}

// revisionOf returns the revision of an object's latest change or, if
// that is not remembered, the newest that it could be.
func (h *History) revisionOf(key fact.Key) (revision uint64, remembered bool) {
	floor := h.forgottenPolicy
	if e := h.policies[key]; e != nil {
		revision, remembered = e.Value.(*policyRecord).revision, true
	} else if !isPolicy(key) {
		floor = h.forgottenChange
		for i := range h.changes {
			if c := &h.changes[i]; c.key == key {
				revision, remembered = max(revision, c.revision), true
			}
		}
	}
	if revision == 0 {
		revision = max(floor, 1)
	}
	return revision, remembered
}

// affectedNodes returns the nodes that a policy's recent changes affected.
func (h *History) affectedNodes(key fact.Key) map[string]nodeChange {
	if e := h.policies[key]; e != nil {
		return e.Value.(*policyRecord).nodes
	}
	return nil
}
