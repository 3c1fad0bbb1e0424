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
	outdated      holding = 1 << (2 * numViewForms)
	outdatedBroad holding = outdated << 1
	noVersion     holding = outdated << 2
)

func currentIn(f form, home bool) holding {
	if home {
		return 1 << (numViewForms + f.view())
	}
	return 1 << f.view()
}

func (r *Resource) holding(e *encoding) holding {
	h := outdated
	for f := range form(numViewForms) {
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
	// disturbed says that it lacks one. The Contested resources are sent again.
	disturbed bool
	// torn says that it holds a provisional version. All Exclusive resources are sent again.
	torn bool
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
			r.torn = true
			r.missing.add(string(name))
		}
		switch {
		case res == nil:
			r.gone = append(r.gone, string(name))
		case len(version) == 0:
			r.held[res.id] = noVersion
		case res.hasVersion(f.seen(res), version):
			r.held[res.id] = outdated | currentIn(f.form, res.isOn(f.sub.node))
		case staleFor(version) == staleBroad:
			r.held[res.id] = outdatedBroad
		default:
			r.held[res.id] = outdated
		}
	}
	if b := f.table.byNode[""]; b != nil && r.held != nil && f.typ == Address {
		for _, res := range b.members {
			if res.traits.Exclusive && r.held[res.id] == absent && f.seen(res) != nil {
				r.missing.add(res.name)
				r.disturbed = true
			}
		}
	}
}

// needsAll reports whether a bucket's chunk is just what the client lacks: it has
// nothing there that is current, or that its view leaves out. So it is for a whole
// fleet that comes with the versions of another kind of server.
func (r *resume) needsAll(d *draft, f *feed, b *bucket, home bool) bool {
	if r.held == nil {
		return true
	}
	for i, id := range b.ids {
		held, res := r.held[id], b.members[i]
		if held&currentIn(f.form, home) != 0 || held != absent && res.seenBy(f.form, home) == nil || held == absent && f.waitsForPolicies(d, res) {
			return false
		}
	}
	return true
}

// appendEdits appends those for one bucket, given the bit that says that the
// client has a member as its view has it now.
func (r *resume) appendEdits(edits []edit, t *table, b *bucket, current holding) []edit {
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
		case held == noVersion:
			prev = t.former.unversioned(b.members[i].name)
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
		return r.torn || res.traits.Contested && r.disturbed
	}
	return slices.ContainsFunc(res.traits.Parents, r.missing.has)
}
