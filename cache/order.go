package cache

import (
	"cmp"
	"slices"
)

// A plan is one type's edits, split into responses that are safe in this order.
// Only Addresses have edits before, and only Authorizations after.
type plan struct {
	before, main, after []edit
}

// order plans edits, reusing their slice. Each list comes out sorted by node and name.
func order(edits []edit, t Type) plan {
	slices.SortFunc(edits, func(a, b edit) int {
		if c := cmp.Compare(a.node(), b.node()); c != 0 {
			return c
		}
		return cmp.Compare(a.name, b.name)
	})
	switch t {
	case Authorization:
		return orderPolicies(edits)
	case Address:
		return orderSlots(edits)
	default:
		return plan{main: edits}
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
func orderSlots(edits []edit) plan {
	type slot struct{ scope, alias string }
	claimed := map[slot]bool{}
	claimants := map[string]int{} // by scope
	for _, e := range edits {
		if aliases := e.next.slots(); len(aliases) > 0 && e.visible(0, false) {
			scope := slotScope(e.name)
			claimants[scope]++
			for _, alias := range aliases {
				claimed[slot{scope, alias}] = true
			}
		}
	}
	if len(claimed) == 0 {
		return plan{main: edits}
	}

	givesUp := func(e edit) bool {
		scope, kept := slotScope(e.name), e.next.slots()
		if e.prev == stale { // its old slots are unknown, so they may be anyone's
			return (e.next == nil || e.next.traits.Exclusive) && claimants[scope] > min(len(kept), 1)
		}
		return slices.ContainsFunc(e.prev.slots(), func(alias string) bool {
			return claimed[slot{scope, alias}] && !slices.Contains(kept, alias)
		})
	}
	p := plan{main: edits[:0]}
	for _, e := range edits {
		early := givesUp(e)
		if early {
			p.before = append(p.before, edit{name: e.name, prev: e.prev, next: e.next, provisional: true})
		}
		if !early || e.next != nil {
			p.main = append(p.main, e)
		}
	}
	return p
}

// slots returns the slots that r, which may be nil, fills.
func (r *Resource) slots() []string {
	if r == nil || !r.traits.Exclusive {
		return nil
	}
	return r.traits.Aliases
}
