package cache

import (
	"iter"
	"slices"

	"github.com/cespare/xxhash/v2"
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

func (r *resume) compare(ts *typeSub, versions iter.Seq2[[]byte, []byte]) {
	for name, version := range versions {
		if r.held == nil {
			r.held = make([]heldState, ts.table.idLimit()+1)
		}
		if v, ok := ts.table.byVersion[versionKey(xxhash.Sum64(name), version)]; ok {
			r.held[v.id] = v.heldState
			continue
		}
		res := ts.table.byName[string(name)]
		if string(version) == provisional {
			r.hasProvisional = true
			r.missing.add(string(name))
		}
		switch {
		case res == nil:
			r.gone = append(r.gone, string(name))
		case len(version) == 0:
			r.held[res.id] = noVersion
		case res.hasVersion(ts.seen(res), version):
			r.held[res.id] = outdated | currentIn(ts.form, res.isOn(ts.sub.node))
		case staleFor(version) == staleScopeWide:
			r.held[res.id] = outdatedScopeWide
		default:
			r.held[res.id] = outdated
		}
	}
	if b := ts.table.byNode[""]; b != nil && r.held != nil && ts.typ == Address {
		for _, res := range b.members {
			if res.traits.IsService && r.held[res.id] == absent && ts.seen(res) != nil {
				r.missing.add(res.name)
				r.lacksService = true
			}
		}
	}
}

// needsAll reports whether a bucket's shared chunk is exactly what the client lacks, as when
// it gives no versions, or those of istiod.
func (r *resume) needsAll(sb *stepBuilder, ts *typeSub, b *bucket, local bool) bool {
	if r.held == nil {
		return true
	}
	for i, id := range b.ids {
		held, res := r.held[id], b.members[i]
		if held&currentIn(ts.form, local) != 0 || held != absent && res.seenBy(ts.form, local) == nil || held == absent && ts.waitsForPolicies(sb, res) {
			return false
		}
	}
	return true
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
		case held&current != 0 && (len(r.missing) == 0 || !r.mayHaveLost(b.members[i])):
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
