package cache

import (
	"iter"
	"slices"
)

// A heldState says what a client has under the name of a current resource. If that is one of
// the resource's encodings, it is outdated plus a bit for each view in which that encoding is
// the current one.
type heldState uint16

const (
	absent            heldState = 0
	outdated          heldState = 1 << (2 * numViewForms)
	outdatedScopeWide heldState = outdated << 1
	noVersion         heldState = outdated << 2
	// untouchable is current in every view, and is not sent again for the sake of any other resource.
	untouchable heldState = outdated<<3 | (outdated - 1)
)

func currentIn(f form, local bool) heldState {
	if local {
		return 1 << (numViewForms + f.view())
	}
	return 1 << f.view()
}

func (r *Resource) heldState(e *encoding) heldState {
	h := outdated
	for f := range form(numViewForms) {
		for _, local := range []bool{false, true} {
			if r.seenBy(f, local) == e {
				h |= currentIn(f, local)
			}
		}
	}
	return h
}

// A resume compares what a client says it holds with the current resources.
//
// Equal versions are not quite enough. A client that was cut off after the early response of
// orderVIPs has lost VIPs and endpoints, which it would not get back if the cluster had since
// returned to how it was.
type resume struct {
	held []heldState // by resource id; nil if the client listed nothing
	gone []string
	// missing has the services that the client lacks or holds provisionally. It may have lost
	// their endpoints, so those are sent again.
	missing keySet
	// lacksService has the services that share a VIP sent again.
	lacksService bool
	// hasProvisional has every service sent again.
	hasProvisional bool
}

// A listing is one entry of a client's versions.
type listing struct {
	name, version []byte
	hash          uint64 // of the name
	slot          slot
}

func (r *resume) compare(ts *typeSub, versions iter.Seq2[[]byte, []byte]) {
	var batch [32]listing
	n := 0
	for name, version := range versions {
		l := &batch[n]
		l.name, l.version, l.hash = name, version, hashName(name)
		if n++; n == len(batch) {
			r.compareBatch(ts, batch[:])
			n = 0
		}
	}
	if n > 0 {
		r.compareBatch(ts, batch[:n])
	}
	if b := ts.table.byNode[""]; b != nil && r.held != nil && ts.typ == Address {
		for i, id := range b.ids {
			if res := b.members[i]; r.held[id] == absent && res.traits.IsService && ts.seen(res) != nil {
				r.missing.add(res.name)
				r.lacksService = true
			}
		}
	}
}

func (r *resume) compareBatch(ts *typeSub, batch []listing) {
	if r.held == nil {
		r.held = make([]heldState, ts.table.idLimit()+1)
	}
	x := ts.table.index()
	for i := range batch { // no load here waits for another
		batch[i].slot = x.slots[x.wrap(batch[i].hash)]
	}
	for i := range batch {
		l := &batch[i]
		s := &l.slot
		if s.name != l.hash {
			s = &x.slots[x.find(l.hash)]
		}
		if len(l.version) == 0 && s.name != 0 {
			r.held[s.id] = noVersion
			continue
		}
		switch version := hashVersion(l.version); {
		case s.ifFull != absent && version == s.reduced:
			r.held[s.id] = s.ifReduced
		case s.ifFull != absent && version == s.full:
			r.held[s.id] = s.ifFull
		default:
			r.compareOther(ts, l, s)
		}
	}
}

// compareOther takes a listing that the index does not show to be current.
func (r *resume) compareOther(ts *typeSub, l *listing, s *slot) {
	if string(l.version) == provisional {
		r.hasProvisional = true
		r.missing.add(string(l.name))
	}
	if s.name == 0 {
		r.gone = append(r.gone, string(l.name))
		return
	}
	if r.held[s.id] = outdated; staleFor(l.version) == staleScopeWide {
		r.held[s.id] = outdatedScopeWide
	}
	if s.ifFull == absent {
		if res := ts.table.byName[string(l.name)]; res != nil && res.hasVersion(ts.seen(res), l.version) {
			r.held[s.id] = outdated | currentIn(ts.form, res.isOn(ts.sub.node))
		}
	}
}

// needsAll reports whether a bucket's shared chunk is exactly what the client lacks, as when
// it gives no versions, or those of istiod.
func (r *resume) needsAll(sb *stepBuilder, ts *typeSub, b *bucket, local bool) bool {
	if r.held == nil {
		return true
	}
	current, mayHide := currentIn(ts.form, local), b.hidden > 0 || ts.form&unwrapped != 0
	for i, id := range b.ids {
		switch held := r.held[id]; {
		case held&current != 0,
			held != absent && mayHide && b.members[i].seenBy(ts.form, local) == nil,
			held == absent && ts.waitsForPolicies(sb, b.members[i]):
			return false
		}
	}
	return true
}

// resendsAll reports whether the client lists every member of the bucket that has no node
// without a version, and no service besides.
func (r *resume) resendsAll(ts *typeSub, b *bucket) bool {
	if r.held == nil || ts.typ != Address || slices.ContainsFunc(r.gone, mayBeService) {
		return false
	}
	return !slices.ContainsFunc(b.ids, func(id int32) bool { return r.held[id] != noVersion })
}

// appendEdits appends the edits for one bucket. current is the heldState bit of the client's
// view.
func (r *resume) appendEdits(edits []edit, t *table, b *bucket, current heldState) []edit {
	for i, id := range b.ids {
		held := absent
		if r.held != nil {
			held = r.held[id]
		}
		var prev *Resource
		switch {
		case held&current != 0 && (len(r.missing) == 0 || held == untouchable || !r.mayHaveLost(b.members[i])):
			continue
		case held&current != 0, held == absent:
		case held == noVersion:
			prev = t.past.unversioned(b.members[i].name)
		case held == outdatedScopeWide:
			prev = staleScopeWide
		default:
			prev = stale
		}
		edits = append(edits, edit{name: b.members[i].name, prev: prev, next: b.members[i]})
	}
	return edits
}

func (r *resume) mayHaveLost(res *Resource) bool {
	if res.traits.IsService {
		return r.hasProvisional || res.traits.SharesVIP && r.lacksService
	}
	return slices.ContainsFunc(res.traits.Services, r.missing.has)
}
