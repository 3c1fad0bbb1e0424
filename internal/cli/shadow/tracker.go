package shadow

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/internal/analysis/diff"
)

// maxHistory bounds the states remembered for one side of a differing resource.
const maxHistory = 256

// sides names the indexes that the tracker uses.
var sides = [2]diff.Side{diff.Ours, diff.Theirs}

// A tracker follows both sides, and tells a server that lags from one that is wrong.
//
// A resource that changes all the time may never be equal on both sides at one
// moment. So each top-level field has its own clock, which runs from the oldest
// change that the other side has not matched, and moves up whenever a side
// arrives at a value that the other has had. A field whose clock passes the
// grace period differs lastingly, however much its neighbors change.
//
// It has no goroutine and reads no clock.
type tracker struct {
	held [2]map[diff.ID]proto.Message
	open map[diff.ID]*mismatch // nil until compareAll
	// expected is taken out of both sides before they are compared.
	expected diff.Expected
}

// A mismatch is a resource on which the sides differ now.
type mismatch struct {
	history [2][]state  // oldest first; the last is current
	since   []time.Time // by field; zero where the sides agree
	lasting []bool      // by field; reported as lasting
}

type state struct {
	// fieldHashes has a hash of each top-level field, then one of the unknown fields.
	// All are zero for a resource that is absent.
	fieldHashes []uint64
	at          time.Time
	// racing marks a change that was timed, and that the other side has yet to deliver.
	racing bool
}

func newTracker() *tracker { return &tracker{held: [2]map[diff.ID]proto.Message{{}, {}}} }

// hashes returns the fieldHashes of m, which is nil or of the same type as like.
func (t *tracker) hashes(id diff.ID, m, like proto.Message) []uint64 {
	m = t.expected.AsTheirs(id, m)
	fields := like.ProtoReflect().Descriptor().Fields()
	fieldHashes := make([]uint64, fields.Len()+1)
	if m == nil {
		return fieldHashes
	}
	for i := range fields.Len() {
		fieldHashes[i] = xxhash.Sum64String(diff.FieldText(m.ProtoReflect(), fields.Get(i)))
	}
	fieldHashes[fields.Len()] = xxhash.Sum64String(diff.UnknownText(m.ProtoReflect()))
	return fieldHashes
}

// compareAll starts every clock. It is called each time both sides have become synced.
func (t *tracker) compareAll(now time.Time) {
	if t.open != nil {
		// The time that a server was disconnected is not held against it.
		for _, d := range t.open {
			for i := range d.since {
				if !d.since[i].IsZero() {
					d.since[i] = now
				}
			}
			d.forgetRaces()
		}
		return
	}
	t.open = map[diff.ID]*mismatch{}
	for _, id := range t.unequal() {
		if d := t.newMismatch(id, cmp.Or(t.held[0][id], t.held[1][id]), now); !d.agreed() {
			t.open[id] = d
		}
	}
}

func (t *tracker) newMismatch(id diff.ID, like proto.Message, now time.Time) *mismatch {
	a, b := t.hashes(id, t.held[0][id], like), t.hashes(id, t.held[1][id], like)
	d := &mismatch{
		history: [2][]state{{{fieldHashes: a, at: now}}, {{fieldHashes: b, at: now}}},
		since:   make([]time.Time, len(a)),
		lasting: make([]bool, len(a)),
	}
	for i := range a {
		if a[i] != b[i] {
			d.since[i] = now
		}
	}
	return d
}

func (d *mismatch) forgetRaces() {
	for _, history := range d.history {
		for i := range history {
			history[i].racing = false
		}
	}
}

// expect replaces the differences that are expected, and returns the lasting ones
// that this ends. With restart, a field whose expected value has changed starts its
// clock anew, since one side may have yet to deliver that value.
func (t *tracker) expect(e diff.Expected, restart bool, now time.Time) (resolved []diff.ID) {
	t.expected = e
	for _, id := range t.unequal() {
		like, old := cmp.Or(t.held[0][id], t.held[1][id]), t.open[id]
		d := t.newMismatch(id, like, now)
		for i := range d.since {
			if old == nil || d.since[i].IsZero() || old.since[i].IsZero() {
				continue
			}
			if d.lasting[i] = old.lasting[i]; !restart || old.current(0)[i] == d.current(0)[i] {
				d.since[i] = old.since[i]
			}
		}
		switch {
		case d.agreed():
			delete(t.open, id)
		case old == nil || !slices.Equal(old.current(0), d.current(0)) || !slices.Equal(old.current(1), d.current(1)):
			t.open[id] = d
		}
		if old != nil && old.reported() && !d.reported() {
			resolved = append(resolved, id)
		}
	}
	return resolved
}

// unequal returns the resources whose two sides are not the very same.
func (t *tracker) unequal() (ids []diff.ID) {
	for side, held := range t.held {
		for id := range held {
			if (side == 0 || t.held[0][id] == nil) && !proto.Equal(t.held[0][id], t.held[1][id]) {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

// expectedIn returns the part of a resource's difference that is expected, if there is any.
func (t *tracker) expectedIn(id diff.ID) (d diff.Difference, found bool) {
	d = diff.CompareOne(id, t.held[0][id], t.held[1][id])
	if open := t.open[id]; open != nil {
		d.Only = ""
		d.Fields = slices.DeleteFunc(d.Fields, func(f diff.Field) bool { return !open.since[fieldIndex(t.held[0][id], f.Path)].IsZero() })
	}
	d.Expected = t.expected.Reason(id)
	return d, d.Only != "" || len(d.Fields) > 0
}

func (d *mismatch) current(side int) []uint64 {
	return d.history[side][len(d.history[side])-1].fieldHashes
}

func (d *mismatch) reported() bool { return slices.Contains(d.lasting, true) }

func (d *mismatch) agreed() bool {
	return !slices.ContainsFunc(d.since, func(t time.Time) bool { return !t.IsZero() })
}

// set records that a side delivered m, or removed the resource if m is nil. It
// returns the race that this ends, if any, and whether it ends a lasting difference.
func (t *tracker) set(side int, id diff.ID, m proto.Message, now time.Time) (ended *race, resolved bool) {
	like := cmp.Or(m, t.held[side][id])
	d := t.open[id]
	if t.open != nil && d == nil && like != nil {
		d = t.newMismatch(id, like, now)
	}
	if m == nil {
		delete(t.held[side], id)
	} else {
		t.held[side][id] = m
	}
	if d == nil || like == nil {
		return nil, false
	}
	wasReported := d.reported()
	if ended = d.deliver(side, t.hashes(id, m, like), now); ended != nil {
		ended.ID, ended.Removed = id, m == nil
	}
	if d.agreed() {
		delete(t.open, id)
	} else {
		t.open[id] = d
	}
	return ended, wasReported && !d.reported()
}

func (d *mismatch) deliver(side int, fieldHashes []uint64, now time.Time) *race {
	own, other := d.history[side], d.history[1-side]
	before, theirs := d.current(side), d.current(1-side)
	if slices.Equal(fieldHashes, before) {
		return nil // only the order of a set changed
	}
	for i, value := range fieldHashes {
		switch {
		case value == before[i]:
		case value == theirs[i]:
			d.since[i], d.lasting[i] = time.Time{}, false
		case d.since[i].IsZero():
			d.since[i] = now
		default:
			// If the other side had this value, all up to when it moved on is matched.
			for j := len(other) - 1; j > 0 && other[j].at.After(d.since[i]); j-- {
				if other[j-1].fieldHashes[i] == value {
					d.since[i] = other[j].at
					break
				}
			}
		}
	}
	ended := finish(other, side, fieldHashes, now)
	if len(own) == maxHistory {
		// Forget from the middle: a side that lags is heading for the oldest states.
		own = slices.Delete(own, maxHistory/2, maxHistory/2+1)
	}
	d.history[side] = append(own, state{fieldHashes, now, ended == nil})
	return ended
}

// finish looks for an earlier delivery of the same content by the other side.
func finish(other []state, side int, fieldHashes []uint64, now time.Time) *race {
	i := slices.IndexFunc(other, func(s state) bool { return s.racing && slices.Equal(s.fieldHashes, fieldHashes) })
	if i < 0 {
		return nil
	}
	for j := range i + 1 {
		other[j].racing = false // this side merged the earlier ones away
	}
	// The two streams are read concurrently, so deliveries can be handled out of order.
	lead := now.Sub(other[i].at)
	if lead < 0 {
		return &race{First: sides[side], Lead: seconds(-lead)}
	}
	return &race{First: sides[1-side], Lead: seconds(lead)}
}

// lasting returns the differences, not returned before, whose clocks started no later than cutoff.
func (t *tracker) lasting(cutoff time.Time) []diff.Difference {
	var out []diff.Difference
	for id, d := range t.open {
		fresh := false
		for i := range d.since {
			if d.due(i, cutoff) {
				d.lasting[i], fresh = true, true
			}
		}
		if !fresh {
			continue
		}
		difference := diff.CompareOne(id, t.held[0][id], t.held[1][id])
		difference.Fields = slices.DeleteFunc(difference.Fields, func(f diff.Field) bool { return !d.lasting[fieldIndex(t.held[0][id], f.Path)] })
		out = append(out, difference)
	}
	slices.SortFunc(out, diff.ByID)
	return out
}

func fieldIndex(m proto.Message, path string) int {
	if end := strings.IndexAny(path, ".["); end >= 0 {
		path = path[:end]
	}
	fields := m.ProtoReflect().Descriptor().Fields()
	if f := fields.ByTextName(path); f != nil {
		return f.Index()
	}
	return fields.Len()
}

// due reports whether any clock that has not been reported started no later than cutoff.
func (t *tracker) due(cutoff time.Time) bool {
	for _, d := range t.open {
		for i := range d.since {
			if d.due(i, cutoff) {
				return true
			}
		}
	}
	return false
}

func (d *mismatch) due(field int, cutoff time.Time) bool {
	return !d.since[field].IsZero() && !d.since[field].After(cutoff) && !d.lasting[field]
}
