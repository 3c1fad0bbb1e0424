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
		return orderVIPs(edits, f)
	default:
		return plan{main: edits}
	}
}

// rank puts services before workloads, since ztunnel judges an endpoint by the service that it
// holds at that moment. Changed services, which may give up a VIP, go before new ones.
func (e edit) rank() int {
	switch {
	case !e.next.isService():
		return 2
	case e.prev == nil:
		return 1
	default:
		return 0
	}
}

// orderPolicies delays what takes a policy away from workloads until those workloads have been
// sent: a removal, and a scope-wide policy that has gained a selector. ztunnel skips a policy
// that it lacks, so the other order would fail open.
func orderPolicies(edits []edit) plan {
	p := plan{main: edits[:0]}
	for _, e := range edits {
		if e.next == nil || e.prev != nil && e.prev.traits.ScopeWide && !e.next.traits.ScopeWide {
			p.after = append(p.after, e)
		} else {
			p.main = append(p.main, e)
		}
	}
	return p
}

// orderVIPs sends first, in a response of their own, the services that give up a VIP which
// another one takes. ztunnel indexes one service for each VIP. When a service changes or goes,
// it drops that service's old VIPs from the index, whoever has them now. It applies removals
// last, so one response will not do.
//
// Services that still exist are sent again in the main response, since two can have swapped
// VIPs. They go first under a provisional version, so that a client which is cut off between
// the two responses is sent them when it resumes.
//
// For a client that gives no versions, that would send every service twice. So its services
// are taken to have had only the VIPs that this cache has seen them give up. Any other VIP
// that is dropped is indexed again when the workloads of its service arrive.
func orderVIPs(edits []edit, f form) plan {
	var claimed keySet
	claimants := 0
	for _, e := range edits {
		if vips := e.next.vips(f); len(vips) > 0 && e.visible(f, false) {
			claimants++
			for _, vip := range vips {
				claimed.add(vip)
			}
		}
	}
	if claimants == 0 {
		return plan{main: edits}
	}

	p := plan{main: edits[:0]}
	for _, e := range edits {
		kept, stays := e.next.vips(f), e.next.seenBy(f, true) != nil
		var early bool
		if e.prev.isStale() && (!e.prev.traits.unversioned || !stays) { // its old VIPs are unknown, so they may be anyone's
			early = mayBeService(e.name) && claimants > min(len(kept), 1)
		} else {
			early = slices.ContainsFunc(e.prev.vips(f), func(vip string) bool { return claimed.has(vip) && !slices.Contains(kept, vip) })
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

// isService reports whether r, which may be nil, is a service.
func (r *Resource) isService() bool { return r != nil && r.traits.IsService }

// vips returns the VIPs of r, which may be nil, as the clients of a form know it.
func (r *Resource) vips(f form) []string {
	if !r.isService() || r.seenBy(f, false) == nil {
		return nil
	}
	return r.traits.Aliases
}

// waitsForPolicies reports whether a workload that is new to a client must follow
// the policies that the client holds without versions. Those go after the
// workloads that it has, since any of them may have narrowed.
func (ts *typeSub) waitsForPolicies(sb *stepBuilder, r *Resource) bool {
	return sb.unversionedPolicies && r != nil && len(r.traits.Policies) > 0 && (ts.sub.node == "" || r.isOn(ts.sub.node))
}
