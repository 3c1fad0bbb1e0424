package cache

import (
	"iter"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// A holding says what a client has under the name of a current resource. For one
// of its encodings, that is outdated together with a bit for each view in which
// the encoding is current.
type holding uint16

const (
	absent        holding = 0
	outdated      holding = 1 << (2 * numForms)
	outdatedBroad holding = outdated << 1
)

func currentIn(f form, home bool) holding {
	if home {
		return 1 << (numForms + f)
	}
	return 1 << f
}

func (r *Resource) holding(e *encoding) holding {
	h := outdated
	for f := range form(numForms) {
		for _, home := range []bool{false, true} {
			if r.seenBy(f, home) == e {
				h |= currentIn(f, home)
			}
		}
	}
	return h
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
			r.held[res.id] = res.holding(&res.full)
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

// needsAll reports whether a bucket's chunk is just what the client lacks: it has
// nothing there that is current, or that its view leaves out. So it is for a whole
// fleet that comes with the versions of another kind of server.
func (r *resume) needsAll(b *bucket, f form, home bool) bool {
	if r.held == nil {
		return true
	}
	for i, id := range b.ids {
		if held := r.held[id]; held&currentIn(f, home) != 0 || held != absent && b.members[i].seenBy(f, home) == nil {
			return false
		}
	}
	return true
}

// appendEdits appends those for one bucket, given the bit that says that the
// client has a member as its view has it now.
func (r *resume) appendEdits(edits []edit, b *bucket, current holding) []edit {
	for i, id := range b.ids {
		held := absent
		if r.held != nil {
			held = r.held[id]
		}
		var prev *Resource
		switch {
		case held&current != 0 && (len(r.missing) == 0 || !r.mayHaveLost(b.members[i])):
			continue
		case held&current != 0, held == absent:
		case held == outdatedBroad:
			prev = staleBroad
		default:
			prev = stale
		}
		edits = append(edits, edit{name: b.members[i].name, prev: prev, next: b.members[i]})
	}
	return edits
}

func (r *resume) mayHaveLost(res *Resource) bool {
	if res.traits.Exclusive {
		scope := slotScope(res.name)
		return r.torn.has(scope) || res.traits.Contested && r.disturbed.has(scope)
	}
	return slices.ContainsFunc(res.traits.Parents, r.missing.has)
}
