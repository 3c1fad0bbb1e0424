package changes

import (
	"cmp"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

const (
	// sameWithin is how far apart two replicas may have seen one change.
	sameWithin = 5 * time.Minute
	// skew is how far apart they usually have, at most.
	skew = 2 * time.Second
)

// ObjectHash returns the object of a mark.
func ObjectHash(o *ambitv1.ObjectRef) uint64 { return xxhash.Sum64String(Title(o)) }

// An identity is what replicas agree on about a change. Their revisions and times differ.
type identity struct{ object, digest uint64 }

// An event is one change, with each replica's copy of it.
type event struct {
	identity
	// time is that of the earliest copy.
	time      int64
	routine   bool
	copies    []place
	notSeenBy []string
	change    *ambitv1.Change
}

func (e *event) seenBy(replica string) bool {
	return slices.ContainsFunc(e.copies, func(at place) bool { return at.replica == replica })
}

func compareEvents(a, b *event) int {
	return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.object, b.object), cmp.Compare(a.digest, b.digest))
}

// lineUp makes one list of the replicas' marks, newest first, in which no two have the same time.
func lineUp(answers []status.Answer[*ambitv1.ChangesResponse]) (events []*event) {
	known := map[identity][]*event{}
	for _, a := range answers {
		own := map[identity][]*event{}
		for _, m := range slices.Backward(a.Value.GetMarks()) {
			id := identity{m.GetObject(), m.GetDigest()}
			own[id] = append(own[id], &event{identity: id, time: m.GetTime(), routine: m.GetRoutine(), copies: []place{{a.Replica, m.GetTime()}}})
		}
		for id, list := range own {
			list = absorb(known[id], list, a.Replica)
			events, known[id] = append(events, list...), append(known[id], list...)
			slices.SortFunc(known[id], compareEvents)
		}
	}
	slices.SortFunc(events, compareEvents)
	for i := 1; i < len(events); i++ {
		events[i].time = max(events[i].time, events[i-1].time+1)
	}
	slices.Reverse(events)
	for _, a := range answers {
		noteUnseen(events, a)
	}
	return events
}

// absorb adds a replica's copies to the known events of the same identity, and returns those that
// are new. Both lists are oldest first. An object can come to one version many times, so the
// copies that are close in time are paired before the others.
func absorb(known, own []*event, replica string) []*event {
	for within := sameWithin >> 20; within <= sameWithin && len(own) > 0 && len(known) > 0; within *= 2 {
		next := 0
		own = slices.DeleteFunc(own, func(e *event) bool {
			for next < len(known) && (known[next].time < e.time-int64(within) || known[next].seenBy(replica)) {
				next++
			}
			if next == len(known) || known[next].time > e.time+int64(within) {
				return false
			}
			same := known[next]
			same.time, same.copies = min(same.time, e.time), append(same.copies, e.copies...)
			return true
		})
	}
	return own
}

// noteUnseen marks the edits that a replica would remember, had it seen them or a later version.
// Its nodes lack those, whatever the others' have acknowledged.
func noteUnseen(newestFirst []*event, a status.Answer[*ambitv1.ChangesResponse]) {
	remembers, caughtUp, holds := nanos(a.Value.GetHistorySince()), map[uint64]bool{}, map[uint64]uint64{}
	for _, m := range slices.Backward(a.Value.GetMarks()) {
		holds[m.GetObject()] = m.GetDigest()
	}
	for _, e := range newestFirst {
		if digest, known := holds[e.object]; e.seenBy(a.Replica) || known && digest == e.digest {
			caughtUp[e.object] = true
		} else if !e.routine && !caughtUp[e.object] && e.time > remembers+int64(skew) { // a pod that came and went between two batches is nothing that it lacks
			e.notSeenBy = append(e.notSeenBy, a.Replica)
		}
	}
}
