package cache

import (
	"cmp"
	"slices"
)

// A plan is one type's edits, split into responses that are safe in this order.
// Only Addresses have edits before.
type plan struct {
	before, main, after []edit
}

// order plans edits for the clients of a form, reusing their slice. Each list comes
// out sorted by node, rank and name.
func order(edits []edit, t Type, f form) plan {
	slices.SortFunc(edits, func(a, b edit) int {
		if c := cmp.Compare(a.node(), b.node()); c != 0 {
			return c
		}
		if c := cmp.Compare(a.rank(), b.rank()); c != 0 {
			return c
		}
		return cmp.Compare(a.name, b.name)
	})
	switch t {
	case Authorization:
		return orderPolicies(edits)
	case Address:
		return orderSlots(edits, f)
	default:
		return plan{main: edits}
	}
}

// rank puts services before workloads, since ztunnel judges an endpoint by the
// service that it holds at that moment. Changed services, which may empty a slot,
// go before new ones.
func (e edit) rank() int {
	switch {
	case !e.next.exclusive():
		return 2
	case e.prev == nil:
		return 1
	default:
		return 0
	}
}

// orderPolicies holds back what takes a policy away from workloads until those
// workloads have been sent: a removal, and a Broad policy that has narrowed.
// ztunnel skips a policy that it lacks, so the other order would fail open.
func orderPolicies(edits []edit) plan {
	p := plan{main: edits[:0]}
	for _, e := range edits {
		if e.next == nil || e.prev != nil && e.prev.traits.Broad && !e.next.traits.Broad {
			p.after = append(p.after, e)
		} else {
			p.main = append(p.main, e)
		}
	}
	return p
}

// orderSlots sends first, in a response of their own, the Exclusive resources
// that give up a slot which another one is to fill. The client empties a slot
// whoever holds it, and applies removals last, so the same response will not do.
//
// Those that still exist are sent again in the main response, since two can have
// swapped slots. They go first under a provisional version, so that a client that
// is cut off between the two responses is mended when it resumes.
//
// Sending every service twice would be too much for a client that gives no
// versions. Its services are taken to have had the slots that this cache has seen
// them give up. Any other slot that one empties is filled again by the workloads,
// which follow, of the service that has it now.
func orderSlots(edits []edit, f form) plan {
	var claimed keySet
	claimants := 0
	for _, e := range edits {
		if slots := e.next.slots(f); len(slots) > 0 && e.visible(f, false) {
			claimants++
			for _, slot := range slots {
				claimed.add(slot)
			}
		}
	}
	if claimants == 0 {
		return plan{main: edits}
	}

	p := plan{main: edits[:0]}
	for _, e := range edits {
		kept, stays := e.next.slots(f), e.next.seenBy(f, true) != nil
		var early bool
		if e.prev.isStale() && (!e.prev.unversioned || !stays) { // its old slots are unknown, so they may be anyone's
			early = mayBeExclusive(e.name) && claimants > min(len(kept), 1)
		} else {
			early = slices.ContainsFunc(e.prev.slots(f), func(slot string) bool { return claimed.has(slot) && !slices.Contains(kept, slot) })
		}
		if early {
			p.before = append(p.before, edit{name: e.name, prev: e.prev, next: e.next, force: e.force, provisional: true})
		}
		if !early || stays {
			p.main = append(p.main, e)
		}
	}
	return p
}

// exclusive reports whether r, which may be nil, is Exclusive.
func (r *Resource) exclusive() bool { return r != nil && r.traits.Exclusive }

// slots returns the slots that r, which may be nil, fills in the clients of a form.
func (r *Resource) slots(f form) []string {
	if !r.exclusive() || r.seenBy(f, false) == nil {
		return nil
	}
	return r.traits.Aliases
}

// waitsForPolicies reports whether a workload that is new to a client must follow
// the policies that the client holds without versions. Those go after the
// workloads that it has, since any of them may have narrowed.
func (f *feed) waitsForPolicies(d *draft, r *Resource) bool {
	return d.unversionedPolicies && r != nil && len(r.traits.Needs) > 0 && (f.sub.node == "" || r.isOn(f.sub.node))
}
