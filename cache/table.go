package cache

import (
	"cmp"
	"iter"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/ambit-mesh/ambit/internal/base/multimap"
)

// A table holds the current resources of one type. The cache's lock guards it,
// except where a field has a lock of its own.
type table struct {
	typ    Type
	byName map[string]*Resource
	byNode map[string]*bucket
	// byVersion finds a resource that a resuming client holds in one probe. Going by
	// name and then comparing versions costs four cache misses for each. It lacks those
	// that use a feature, whose current version depends on the client.
	byVersion   map[uint64]variant
	scopeWideIn multimap.Map[string, string] // names, by scope
	// related is nil until a client first subscribes by name.
	related     *relations
	relatedOnce sync.Once

	bytes   int // of the bodies in the full view
	freeIDs []int32

	log  changeLog
	past past

	// watchers has the partial subscriptions that each key concerns. Holders of the read
	// lock change it under watchMu; Commit, with the write lock, needs no other.
	watchMu  sync.Mutex
	watchers multimap.Map[string, *typeSub]

	chunkMu sync.Mutex // guards the chunks of every bucket
}

// A bucket holds the resources of one node, or those that have no node.
type bucket struct {
	members []*Resource
	// ids are those of the members, so that a resume need not visit each.
	ids []int32
	// chunks has the members as other nodes are given them, by form. Each is built
	// when first wanted and dropped on any change. A snapshot is a list of chunks,
	// so new clients share one even under churn.
	chunks [numForms]*part
}

// A variant is one of the two encodings of a resource.
type variant struct {
	id        int32
	heldState heldState
}

func versionKey(nameHash uint64, version []byte) uint64 { return 31*nameHash + xxhash.Sum64(version) }

func (r *Resource) versionKey(e *encoding) uint64 {
	version := r.version(e)
	return versionKey(xxhash.Sum64String(r.name), version[:])
}

// relations index the names of resources by what a subscription to names needs.
type relations struct {
	byAlias, byService multimap.Map[string, string]
}

func (x *relations) update(r *Resource, op func(*multimap.Map[string, string], string, string)) {
	for _, alias := range r.traits.Aliases {
		op(&x.byAlias, alias, r.name)
	}
	for _, service := range r.traits.Services {
		op(&x.byService, service, r.name)
	}
}

// relations needs either lock of the cache.
func (t *table) relations() *relations {
	t.relatedOnce.Do(func() {
		t.related = &relations{}
		for _, r := range t.byName {
			t.related.update(r, (*multimap.Map[string, string]).Add)
		}
	})
	return t.related
}

func newTable(t Type) *table {
	tab := &table{typ: t, byName: map[string]*Resource{}, byNode: map[string]*bucket{}, log: newChangeLog(), past: newPast()}
	if t == Address { // only these are listed by the thousand
		tab.byVersion = map[uint64]variant{}
	}
	return tab
}

// idLimit is above the id of every resource.
func (t *table) idLimit() int { return len(t.byName) + len(t.freeIDs) }

// replace puts next in the place of prev. Either may be nil.
func (t *table) replace(prev, next *Resource) {
	if prev != nil {
		t.index(prev, (*multimap.Map[string, string]).Remove)
		if t.byVersion != nil {
			delete(t.byVersion, prev.versionKey(prev.reduced))
			delete(t.byVersion, prev.versionKey(&prev.full))
			t.past.note(prev, next)
		}
		t.bytes -= len(prev.full.body)
		t.freeIDs = append(t.freeIDs, prev.id)
		delete(t.byName, prev.name)

		b := t.byNode[prev.traits.Node]
		last := b.members[len(b.members)-1]
		last.pos, b.members[prev.pos], b.ids[prev.pos] = prev.pos, last, last.id
		n := len(b.members) - 1
		if *b = (bucket{members: slices.Delete(b.members, n, n+1), ids: b.ids[:n]}); n == 0 {
			delete(t.byNode, prev.traits.Node)
		}
	}
	if next != nil {
		t.index(next, (*multimap.Map[string, string]).Add)
		t.bytes += len(next.full.body)
		if n := len(t.freeIDs); n > 0 {
			next.id, t.freeIDs = t.freeIDs[n-1], t.freeIDs[:n-1]
		} else {
			next.id = int32(len(t.byName))
		}
		t.byName[next.name] = next
		if t.byVersion != nil && next.traits.Uses == 0 {
			t.byVersion[next.versionKey(next.reduced)] = variant{next.id, next.heldState(next.reduced)}
			t.byVersion[next.versionKey(&next.full)] = variant{next.id, next.heldState(&next.full)}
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
		*b = bucket{members: append(b.members, next), ids: append(b.ids, next.id)}
	}
}

func (t *table) index(r *Resource, op func(*multimap.Map[string, string], string, string)) {
	if t.related != nil {
		t.related.update(r, op)
	}
	if r.traits.ScopeWide {
		op(&t.scopeWideIn, r.traits.Scope, r.name)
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
		for name := range t.relations().byAlias.All(key) {
			if !yield(t.byName[name]) {
				return
			}
		}
	}
}

// chunk returns all of a bucket as one client is given it.
func (t *table) chunk(b *bucket, typ Type, f form, local bool) part {
	if local {
		return *b.encode(typ, f, true)
	}
	if b.members[0].traits.Node != "" {
		f = f.view() // only services use features, and they have no node
	}
	t.chunkMu.Lock()
	defer t.chunkMu.Unlock()
	if b.chunks[f] == nil {
		b.chunks[f] = b.encode(typ, f, false)
	}
	return *b.chunks[f]
}

func (b *bucket) encode(typ Type, f form, local bool) *part {
	size := 0
	for _, r := range b.members {
		size += edit{name: r.name, next: r}.size(typ, f, local)
	}
	members := slices.Clone(b.members)
	slices.SortFunc(members, func(a, b *Resource) int { return cmp.Compare(a.name, b.name) })
	p := &part{data: make([]byte, 0, size)}
	for _, r := range members {
		p.add(edit{name: r.name, next: r}, typ, f, local)
	}
	return p
}
