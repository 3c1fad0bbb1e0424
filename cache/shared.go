package cache

import (
	"iter"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// advance brings a shared feed to the head of the log.
func (f *feed) advance(d *draft) error {
	if f.behind() {
		if f.cursor < f.table.log.floor {
			return ErrTooFarBehind
		}
		merged := f.table.log.since(f.cursor, f.typ, f.form)
		d.work = append(d.work, func() {
			fr := merged()
			d.stamps = union(d.stamps, fr.stamps)
			d.addPlanned(f.typ, false, fr.before, fr.mainFor(f.sub.node), fr.after)
		})
	}
	f.cursor, f.homeChanged = f.sub.cache.revision, false
	return nil
}

// answer returns the replies to keys that were asked for beside a wildcard.
func (f *feed) answer(asked keySet) []edit {
	var edits []edit
	var sent keySet
	for key := range asked {
		if f.seen(f.table.byName[key]) == nil {
			edits = append(edits, edit{name: key, force: true})
		}
		for r := range f.table.lookup(key) {
			if f.seen(r) != nil && !sent.has(r.name) {
				sent.add(r.name)
				edits = append(edits, edit{name: r.name, next: r, aliased: r.name != key})
			}
		}
	}
	return edits
}

// What a client holds under the name of a current resource.
type holding uint8

const (
	absent holding = iota
	holdsFull
	holdsRemote
	outdated
	outdatedBroad
)

// start puts a shared feed at the head, sending what differs from the versions
// that the client holds. With none, that is the shared snapshot.
func (f *feed) start(d *draft, versions iter.Seq2[[]byte, []byte], asked keySet) {
	f.cursor, f.homeChanged = f.sub.cache.revision, false
	var r resume
	if versions != nil {
		r.compare(f, versions)
	}
	for key := range asked {
		if res := f.table.byName[key]; f.seen(res) == nil && (res == nil || r.held == nil || r.held[res.id] == absent) {
			r.gone = append(r.gone, key)
		}
	}
	slices.Sort(r.gone)
	var edits []edit
	for _, name := range slices.Compact(r.gone) {
		edits = append(edits, edit{name: name, prev: stale})
	}

	chunks := make([]part, 0, len(f.table.byNode)+1)
	for node, b := range f.table.byNode {
		home := node != "" && node == f.sub.node
		// Exclusive resources, which have no node, must be ordered against removals.
		if r.holdsNone(b) && (node != "" || len(edits) == 0 && r.held == nil) {
			chunks = append(chunks, f.table.chunk(b, f.typ, f.form, home))
			continue
		}
		for _, res := range b.members {
			if e := r.editFor(res, f.form, home); e.prev != e.next {
				edits = append(edits, e)
			}
		}
	}
	d.send(f, edits, true, chunks...)
}

// A resume compares what a client says it holds with the current resources.
//
// Equal versions are not quite enough. A client that was cut off after the
// early response of orderSlots has lost slots and members that it will not get
// back if the cluster has since returned to how it was.
type resume struct {
	held []holding // by resource id; nil if the client listed nothing
	gone []string
	// missing has the Exclusive resources that the client lacks or holds provisionally.
	// Either may have cost it their members, so those are sent again.
	missing keySet
	// disturbed has the slot scopes of those it lacks. Their Contested resources are sent again.
	disturbed keySet
	// torn has the slot scopes in which the client holds a provisional version.
	// All of their Exclusive resources are sent again.
	torn keySet
}

func (r *resume) compare(f *feed, versions iter.Seq2[[]byte, []byte]) {
	for name, version := range versions {
		if r.held == nil {
			r.held = make([]holding, f.table.idLimit()+1)
		}
		if v, ok := f.table.byVersion[versionKey(xxhash.Sum64(name), version)]; ok {
			r.held[v.id] = v.holding
			continue
		}
		res := f.table.byName[string(name)]
		if string(version) == provisional {
			r.torn.add(slotScope(string(name)))
			r.missing.add(string(name))
		}
		switch {
		case res == nil:
			r.gone = append(r.gone, string(name))
		case res.hasVersion(&res.full, version):
			r.held[res.id] = holdsFull
		case staleFor(version) == staleBroad:
			r.held[res.id] = outdatedBroad
		default:
			r.held[res.id] = outdated
		}
	}
	if b := f.table.byNode[""]; b != nil && r.held != nil && f.typ == Address {
		for _, res := range b.members {
			if res.traits.Exclusive && r.held[res.id] == absent {
				r.missing.add(res.name)
				r.disturbed.add(slotScope(res.name))
			}
		}
	}
}

func (r *resume) holdsNone(b *bucket) bool {
	return r.held == nil || !slices.ContainsFunc(b.members, func(res *Resource) bool { return r.held[res.id] != absent })
}

// editFor returns the edit for one resource. Its two sides are equal if there is none.
func (r *resume) editFor(res *Resource, f form, home bool) edit {
	e := edit{name: res.name, next: res}
	if r.held == nil {
		return e
	}
	var held *encoding
	switch r.held[res.id] {
	case absent:
		return e
	case holdsFull:
		held = &res.full
	case holdsRemote:
		held = res.remote
	case outdatedBroad:
		e.prev = staleBroad
		return e
	case outdated:
	}
	// It may hold the variant of another view, or something that this one lacks.
	if held == nil || held != res.seenBy(f, home) {
		e.prev = stale
	} else if !r.mayHaveLost(res) {
		e.prev = res
	}
	return e
}

func (r *resume) mayHaveLost(res *Resource) bool {
	if len(r.missing) == 0 {
		return false
	}
	if res.traits.Exclusive {
		scope := slotScope(res.name)
		return r.torn.has(scope) || res.traits.Contested && r.disturbed.has(scope)
	}
	return slices.ContainsFunc(res.traits.Parents, r.missing.has)
}
