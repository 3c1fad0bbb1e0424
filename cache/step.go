package cache

import "slices"

// A Response is the content of one DeltaDiscoveryResponse.
type Response struct {
	Type Type
	// Parts, joined, are the encoded resources and removed_resources fields. They
	// are shared between clients, and nobody may change them.
	Parts [][]byte
	// Items counts resources and removals.
	Items int
}

// Size returns the length of the parts.
func (r Response) Size() (n int) {
	for _, p := range r.Parts {
		n += len(p)
	}
	return n
}

// A Step is the responses that take one client to a revision.
type Step struct {
	Revision uint64
	// Responses must be sent in order: new and changed policies, addresses, the
	// policies that go or narrow, the new workloads that wait for those, enrollments.
	Responses []Response
	// Stamps are those of the revisions that it delivers, oldest first. The slice is shared.
	Stamps []*Stamp
}

// A phase orders the responses of a Step.
type phase uint8

const (
	policiesFirst phase = iota
	addresses
	policiesLast
	addressesLast
	enrollments
)

var mainPhase = [numTypes]phase{Address: addresses, Workload: addresses, Authorization: policiesFirst, Enrollment: enrollments}

// A stepBuilder collects a Step. What to send is decided under the cache's lock, and the
// encoding is left as work to be done after it.
type stepBuilder struct {
	// frames has the ranges of the log that are due, by type. They go before the rest of the work.
	frames    [numTypes]func() *frame
	work      []func()
	responses []Response
	phases    []phase // of each response, ascending
	stamps    []*Stamp
	// noAddresses says that the client holds none, so no policy need wait for them.
	noAddresses bool
	// unversionedPolicies says that the client resumes with policies that have no versions.
	unversionedPolicies bool
}

// add appends a response to its phase, unless it is empty and no answer is due.
func (sb *stepBuilder) add(t Type, ph phase, due bool, parts ...part) {
	r := Response{Type: t, Parts: make([][]byte, 0, len(parts))}
	for _, p := range parts {
		if r.Items += p.items; len(p.data) > 0 {
			r.Parts = append(r.Parts, p.data)
		}
	}
	if len(r.Parts) == 0 && !due {
		return
	}
	i, _ := slices.BinarySearch(sb.phases, ph+1)
	sb.responses, sb.phases = slices.Insert(sb.responses, i, r), slices.Insert(sb.phases, i, ph)
}

// addPlanned adds the three responses of a plan. An answer that is due is the main one.
func (sb *stepBuilder) addPlanned(t Type, due bool, before part, main []part, after part) {
	if before.items > 0 {
		sb.add(t, mainPhase[t], false, before)
	}
	if after.items > 0 && sb.noAddresses {
		main, after = append(main, after), part{}
	}
	sb.add(t, mainPhase[t], due, main...)
	if after.items > 0 && t == Authorization {
		sb.add(t, policiesLast, false, after)
	} else if after.items > 0 {
		sb.add(t, addressesLast, false, after)
	}
}

// send orders and encodes edits that are for this client alone.
func (sb *stepBuilder) send(ts *typeSub, edits []edit, due bool) {
	if len(edits) > 0 || due {
		sb.sendBetween(ts, chunk{}, edits, due, nil)
	}
}

// sendBetween is send with shared parts before and after the edits.
func (sb *stepBuilder) sendBetween(ts *typeSub, first chunk, edits []edit, due bool, last []part) {
	sb.work = append(sb.work, func() {
		p, node := order(edits, ts.typ, ts.form), ts.sub.node
		p.main = slices.DeleteFunc(p.main, func(e edit) bool {
			waits := e.prev == nil && ts.waitsForPolicies(sb, e.next)
			if waits {
				p.after = append(p.after, e)
			}
			return waits
		})
		sb.add(ts.typ, mainPhase[ts.typ], false, first.before)
		main := slices.Insert(last, 0, first.main, encode(p.main, ts.typ, ts.form, node))
		sb.addPlanned(ts.typ, due, encode(p.before, ts.typ, ts.form, node), main, encode(p.after, ts.typ, ts.form, node))
	})
}

func (sb *stepBuilder) finish(revision uint64, node string) Step {
	for _, merged := range sb.frames {
		if merged != nil {
			fr := merged()
			sb.stamps = union(sb.stamps, fr.stamps)
			var main [3]part
			sb.addPlanned(fr.typ, false, fr.before, fr.appendMain(main[:0], node), fr.after)
		}
	}
	for _, work := range sb.work {
		work()
	}
	return Step{revision, sb.responses, sb.stamps}
}
