package cache

import (
	"cmp"
	"iter"
	"slices"
	"sync"

	"github.com/ambit-mesh/ambit/internal/multimap"
)

// A table holds the current resources of one type. The cache's lock guards it,
// except where a field has a lock of its own.
type table struct {
	byName map[string]*Resource
	byNode map[string]*bucket
	// These indexes hold names.
	byAlias  multimap.Map[string, string]
	byParent multimap.Map[string, string]
	broadIn  multimap.Map[string, string] // by scope

	bytes   int // of the full view
	freeIDs []int32

	log changeLog

	// watchers has the tracked feeds that each key concerns. Holders of the read
	// lock change it under watchMu; Commit, with the write lock, needs no other.
	watchMu  sync.Mutex
	watchers multimap.Map[string, *feed]

	chunkMu sync.Mutex // guards the chunks of every bucket
}

// A bucket holds the resources that are at home on one node, or on none.
type bucket struct {
	members []*Resource
	// chunks has the members as other nodes are given them, by form. Each is built
	// when first wanted and dropped on any change. A snapshot is a list of chunks,
	// so newcomers share one even under churn.
	chunks [numForms]*part
}

func newTable() *table {
	return &table{byName: map[string]*Resource{}, byNode: map[string]*bucket{}, log: newChangeLog()}
}

// idLimit is above the id of every resource.
func (t *table) idLimit() int { return len(t.byName) + len(t.freeIDs) }

// replace puts next in the place of prev. Either may be nil.
func (t *table) replace(prev, next *Resource) {
	if prev != nil {
		t.index(prev, (*multimap.Map[string, string]).Remove)
		t.bytes -= len(prev.full)
		t.freeIDs = append(t.freeIDs, prev.id)
		delete(t.byName, prev.name)

		b := t.byNode[prev.traits.Node]
		last := b.members[len(b.members)-1]
		last.pos, b.members[prev.pos] = prev.pos, last
		*b = bucket{members: slices.Delete(b.members, len(b.members)-1, len(b.members))}
		if len(b.members) == 0 {
			delete(t.byNode, prev.traits.Node)
		}
	}
	if next != nil {
		t.index(next, (*multimap.Map[string, string]).Add)
		t.bytes += len(next.full)
		if n := len(t.freeIDs); n > 0 {
			next.id, t.freeIDs = t.freeIDs[n-1], t.freeIDs[:n-1]
		} else {
			next.id = int32(len(t.byName))
		}
		t.byName[next.name] = next

		b := t.byNode[next.traits.Node]
		if b == nil {
			b = &bucket{}
			t.byNode[next.traits.Node] = b
		}
		next.pos = int32(len(b.members))
		*b = bucket{members: append(b.members, next)}
	}
}

func (t *table) index(r *Resource, op func(*multimap.Map[string, string], string, string)) {
	for _, alias := range r.traits.Aliases {
		op(&t.byAlias, alias, r.name)
	}
	for _, parent := range r.traits.Parents {
		op(&t.byParent, parent, r.name)
	}
	if r.traits.Broad {
		op(&t.broadIn, r.traits.Scope, r.name)
	}
}

// on returns the resources at home on a node, and none for the node "".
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
		for name := range t.byAlias.All(key) {
			if !yield(t.byName[name]) {
				return
			}
		}
	}
}

// chunk returns all of a bucket as one client is given it.
func (t *table) chunk(b *bucket, typ Type, f form, home bool) part {
	if home {
		return *b.encode(typ, f, true)
	}
	t.chunkMu.Lock()
	defer t.chunkMu.Unlock()
	if b.chunks[f] == nil {
		b.chunks[f] = b.encode(typ, f, false)
	}
	return *b.chunks[f]
}

func (b *bucket) encode(typ Type, f form, home bool) *part {
	size := 0
	for _, r := range b.members {
		size += len(r.seenBy(f, home))
	}
	members := slices.Clone(b.members)
	slices.SortFunc(members, func(a, b *Resource) int { return cmp.Compare(a.name, b.name) })
	p := &part{data: make([]byte, 0, size)}
	for _, r := range members {
		p.add(edit{name: r.name, next: r}, typ, f, home)
	}
	return p
}
