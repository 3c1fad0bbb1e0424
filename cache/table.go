package cache

import (
	"iter"
	"slices"
	"sync"

	"github.com/ambit-mesh/ambit/internal/base/multimap"
)

// A table holds the current resources of one type. The cache's lock guards it,
// except where a field has a lock of its own.
type table struct {
	typ         Type
	byName      map[string]*Resource
	byNode      map[string]*bucket
	traits      sharedTraits
	scopeWideIn multimap.Map[string, *Resource] // by scope
	// related is nil until a client first subscribes by name.
	related     *relations
	relatedOnce sync.Once
	// listed is nil until a client first resumes with the whole type.
	listed     *nameIndex
	listedOnce sync.Once

	bytes   int // of the bodies in the full view
	freeIDs []int32

	log  changeLog
	past past

	// watchers has the partial subscriptions that each key concerns. Holders of the read
	// lock change it under watchMu; Commit, with the write lock, needs no other.
	watchMu  sync.Mutex
	watchers multimap.Map[string, *typeSub]

	chunkMu sync.Mutex // guards the chunks of every bucket, and these
	// hasChunks says that some bucket may have one, and chunksUsed that one was since the last Trim.
	hasChunks, chunksUsed bool
}

// A bucket holds the resources of one node, or those that have no node.
type bucket struct {
	members []*Resource
	// ids are those of the members, so that a resume need not visit each.
	ids []int32
	// hidden counts the members that some client of the type Address is not given.
	hidden int
	// chunks has the members as other nodes are given them. Each is built when first
	// wanted and dropped on any change. A snapshot is a list of chunks, so new clients
	// share one even under churn.
	chunks []chunk
}

// relations index resources by what a subscription to names needs.
type relations struct {
	byAlias, byService multimap.Map[string, *Resource]
}

type indexOp = func(*multimap.Map[string, *Resource], string, *Resource)

func (x *relations) update(r *Resource, op indexOp) {
	for _, alias := range r.traits.Aliases {
		op(&x.byAlias, alias, r)
	}
	for _, service := range r.traits.Services {
		op(&x.byService, service, r)
	}
}

// relations needs either lock of the cache.
func (t *table) relations() *relations {
	t.relatedOnce.Do(func() {
		t.related = &relations{}
		for _, r := range t.byName {
			t.related.update(r, (*multimap.Map[string, *Resource]).Add)
		}
	})
	return t.related
}

// index needs either lock of the cache.
func (t *table) index() *nameIndex {
	t.listedOnce.Do(func() {
		t.listed = newNameIndex()
		for _, r := range t.byName {
			t.listed.add(r)
		}
	})
	return t.listed
}

func newTable(t Type) *table {
	return &table{typ: t, byName: map[string]*Resource{}, byNode: map[string]*bucket{}, traits: sharedTraits{}, log: newChangeLog(), past: newPast()}
}

// idLimit is above the id of every resource.
func (t *table) idLimit() int { return len(t.byName) + len(t.freeIDs) }

// replace puts next in the place of prev. Either may be nil.
func (t *table) replace(prev, next *Resource) {
	if prev != nil {
		t.relate(prev, (*multimap.Map[string, *Resource]).Remove)
		if t.listed != nil {
			t.listed.remove(prev)
		}
		if t.typ == Address {
			t.past.note(prev, next)
			t.traits.remove(prev.traits)
		}
		t.bytes -= len(prev.full.body)
		t.freeIDs = append(t.freeIDs, prev.id)
		delete(t.byName, prev.name)

		b := t.byNode[prev.traits.Node]
		last := b.members[len(b.members)-1]
		last.pos, b.members[prev.pos], b.ids[prev.pos] = prev.pos, last, last.id
		n := len(b.members) - 1
		if *b = (bucket{members: slices.Delete(b.members, n, n+1), ids: b.ids[:n], hidden: b.hidden - prev.hidden()}); n == 0 {
			delete(t.byNode, prev.traits.Node)
		}
	}
	if next != nil {
		t.relate(next, (*multimap.Map[string, *Resource]).Add)
		t.bytes += len(next.full.body)
		if n := len(t.freeIDs); n > 0 {
			next.id, t.freeIDs = t.freeIDs[n-1], t.freeIDs[:n-1]
		} else {
			next.id = int32(len(t.byName))
		}
		t.byName[next.name] = next
		if t.typ == Address {
			t.traits.add(next.traits)
		}
		if t.listed != nil {
			t.listed.add(next)
		}

		b := t.byNode[next.traits.Node]
		if b == nil {
			b = &bucket{}
			t.byNode[next.traits.Node] = b
		}
		if t.typ == Enrollment && len(b.members) > 0 {
			next.traits = b.members[0].traits // they have only their node
		}
		next.pos = int32(len(b.members))
		*b = bucket{members: append(b.members, next), ids: append(b.ids, next.id), hidden: b.hidden + next.hidden()}
	}
}

func (r *Resource) hidden() int {
	if r.traits.NodeOnly || r.traits.Uses != 0 {
		return 1
	}
	return 0
}

func (t *table) relate(r *Resource, op indexOp) {
	if t.related != nil {
		t.related.update(r, op)
	}
	if r.traits.ScopeWide {
		op(&t.scopeWideIn, r.traits.Scope, r)
	}
}

// on returns the resources of a node, and none for the node "".
func (t *table) on(node string) []*Resource {
	if b := t.byNode[node]; b != nil && node != "" {
		return b.members
	}
	return nil
}

// lookup yields the resource that a key names, or else those it is an alias of.
func (t *table) lookup(key string) iter.Seq[*Resource] {
	return func(yield func(*Resource) bool) {
		if r := t.byName[key]; r != nil {
			yield(r)
			return
		}
		t.relations().byAlias.All(key)(yield)
	}
}
