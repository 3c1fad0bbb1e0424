package cache

import (
	"cmp"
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
	scopeWideIn multimap.Map[string, string] // names, by scope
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

	chunkMu sync.Mutex // guards the chunks of every bucket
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

// A chunk is a bucket in one form.
type chunk struct {
	form form
	// resent says that it is for clients that hold every member, and give no versions.
	resent       bool
	before, main part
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
	return &table{typ: t, byName: map[string]*Resource{}, byNode: map[string]*bucket{}, log: newChangeLog(), past: newPast()}
}

// idLimit is above the id of every resource.
func (t *table) idLimit() int { return len(t.byName) + len(t.freeIDs) }

// replace puts next in the place of prev. Either may be nil.
func (t *table) replace(prev, next *Resource) {
	if prev != nil {
		t.relate(prev, (*multimap.Map[string, string]).Remove)
		if t.listed != nil {
			t.listed.remove(prev)
		}
		if t.typ == Address {
			t.past.note(prev, next)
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
		t.relate(next, (*multimap.Map[string, string]).Add)
		t.bytes += len(next.full.body)
		if n := len(t.freeIDs); n > 0 {
			next.id, t.freeIDs = t.freeIDs[n-1], t.freeIDs[:n-1]
		} else {
			next.id = int32(len(t.byName))
		}
		t.byName[next.name] = next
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

func (t *table) relate(r *Resource, op func(*multimap.Map[string, string], string, string)) {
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
		return b.encode(typ, f, true)
	}
	if b.members[0].traits.Node != "" {
		f = f.view() // only services use features, and they have no node
	}
	return t.shared(b, f, false, func() (before, main part) { return part{}, b.encode(typ, f, false) }).main
}

// resent returns the Addresses that have no node, in a safe order for a client that holds them
// all and gives no versions. That order depends on the past of services, which changes only
// when the bucket does.
func (t *table) resent(b *bucket, f form) chunk {
	return t.shared(b, f, true, func() (before, main part) {
		edits := make([]edit, len(b.members))
		for i, r := range b.members {
			edits[i] = edit{name: r.name, prev: t.past.unversioned(r.name), next: r}
		}
		p := order(edits, Address, f)
		return encode(p.before, Address, f, ""), encode(p.main, Address, f, "")
	})
}

func (t *table) shared(b *bucket, f form, resent bool, build func() (before, main part)) chunk {
	t.chunkMu.Lock()
	defer t.chunkMu.Unlock()
	for _, c := range b.chunks {
		if c.form == f && c.resent == resent {
			return c
		}
	}
	c := chunk{form: f, resent: resent}
	c.before, c.main = build()
	b.chunks = append(b.chunks, c)
	return c
}

func (b *bucket) encode(typ Type, f form, local bool) part {
	size := 0
	for _, r := range b.members {
		size += edit{name: r.name, next: r}.size(typ, f, local)
	}
	members := slices.Clone(b.members)
	slices.SortFunc(members, func(a, b *Resource) int { return cmp.Compare(a.name, b.name) })
	p := part{data: make([]byte, 0, size)}
	for _, r := range members {
		p.add(edit{name: r.name, next: r}, typ, f, local)
	}
	return p
}
