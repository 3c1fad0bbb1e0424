package cache

import (
	"context"
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// reviewPerName is about three times what it takes to review and send one spared name.
const reviewPerName = time.Microsecond

// ReviewSpared has each Spare asked again about all that it has spared. What it no longer spares is
// sent. It takes the clients in turn, so that commits and pushes do not queue behind them all.
func (c *Cache) ReviewSpared(ctx context.Context) {
	c.mu.RLock()
	subs := slices.Clone(c.subs)
	c.mu.RUnlock()
	for _, sub := range subs {
		names := 0
		c.mu.Lock()
		wake := sub.wake
		for _, ts := range sub.typeSubs {
			if ts != nil && ts.spared != nil {
				ts.spared.allDue, names = true, names+len(ts.spared.names)
			}
		}
		c.mu.Unlock()
		if names > 0 {
			wake(time.Time{})
			pause.For(ctx, time.Duration(names)*reviewPerName)
		}
	}
}

// reviewNamesakes is part of a commit, so that a client gets the outcome in one step with the edits.
func (c *Cache) reviewNamesakes(edits []edit) {
	if !c.hasSpared.Load() {
		return
	}
	var services, gains []string
	for _, e := range edits {
		if mayBeService(e.name) {
			services = append(services, e.name)
		} else if e.prev == nil && e.next.isHorizon() {
			gains = append(gains, e.name)
		} else if e.next != nil && !e.prev.isOn(e.next.traits.Node) {
			for sub := range c.onNode.All(e.next.traits.Node) {
				sub.reviewNamesakes([]string{e.name}, nil)
			}
		}
	}
	if len(services) > 0 {
		// One whose service stays as it is has only been unready.
		slices.Sort(services)
		gains = slices.DeleteFunc(gains, func(name string) bool {
			_, changes := slices.BinarySearch(services, c.tables[Address].byName[name].traits.Services[0])
			return !changes
		})
		for _, sub := range c.subs {
			sub.reviewNamesakes(services, gains)
		}
	}
}

func (s *Subscription) reviewNamesakes(names, gains []string) {
	for _, ts := range s.typeSubs {
		if ts == nil || ts.spared == nil {
			continue
		}
		ts.touch(names[0]) // so that Sweep wakes it
		sp := ts.spared
		if len(gains) > 0 {
			sp.gains = append(sp.gains, gains)
		}
		if sp.allDue = sp.allDue || len(sp.due)+len(names) > maxDirty; sp.allDue {
			continue
		} else if sp.due == nil {
			sp.due = map[uint64]struct{}{}
		}
		for _, name := range names {
			sp.due[endingOf(name)] = struct{}{}
		}
	}
}

// releaseDue asks about the names that are due, and returns those that are no longer spared.
func (ts *typeSub) releaseDue() (released []sparedName) {
	sp := ts.spared
	ask := func(from, to int, overruled bool) {
		kept := slices.DeleteFunc(sp.names[from:to], func(h unique.Handle[sparedName]) bool {
			spared := !overruled && ts.sub.spare(h.Value().name, h.Value().held, Current{ts})
			if !spared {
				released = append(released, h.Value())
			}
			return !spared
		})
		sp.names = slices.Delete(sp.names, from+len(kept), to)
	}
	for _, name := range slices.Concat(sp.gains...) {
		from, to := sp.withEnding(endingOf(name))
		network := name[:strings.IndexByte(name, '/')+1]
		if !slices.ContainsFunc(sp.names[from:to], func(h unique.Handle[sparedName]) bool {
			return h.Value().held && !mayBeService(h.Value().name) && strings.HasPrefix(h.Value().name, network)
		}) {
			ask(from, to, true)
		}
	}
	if sp.allDue {
		released = slices.Grow(released, len(sp.names))
		ask(0, len(sp.names), false)
	} else {
		for ending := range sp.due {
			from, to := sp.withEnding(ending)
			ask(from, to, false)
		}
	}
	if sp.due, sp.allDue, sp.gains = nil, false, nil; len(sp.names) == 0 {
		ts.spared = nil
	}
	return released
}

// review sends what is no longer spared. A whole subscription must be at the end of the log.
//
// ztunnel drops the old VIPs of a service that changes or goes, even if another has taken them
// meanwhile, so the other services must be sent again. That is left for later if a service only changes.
func (ts *typeSub) review(sb *stepBuilder) {
	all := ts.spared.allDue
	released := ts.releaseDue()
	if len(released) == 0 {
		return
	}
	resendsServices := all || ts.spared == nil || slices.ContainsFunc(released, func(n sparedName) bool {
		return mayBeService(n.name) && ts.table.byName[n.name] == nil
	})
	if ts.whole() {
		ts.resendWhole(sb, released, resendsServices)
	} else {
		ts.resendPartial(released, resendsServices)
	}
}

func (ts *typeSub) resendPartial(released []sparedName, services bool) {
	for _, n := range released {
		ts.hold(n.name, stale)
		ts.touch(n.name)
	}
	for name, held := range ts.held.all() {
		if services && held.isService() && !ts.spared.has(name) {
			ts.asked.add(name)
		}
	}
}

// resendWhole is a resume in which the client has everything else.
func (ts *typeSub) resendWhole(sb *stepBuilder, released []sparedName, services bool) {
	r := resume{held: slices.Repeat([]heldState{untouchable}, ts.table.idLimit()+1)}
	resend := func(res *Resource) {
		if r.held[res.id] == untouchable && ts.seen(res) != nil && !ts.spared.has(res.name) {
			r.held[res.id] = absent
		}
	}
	for _, n := range released {
		res := ts.table.byName[n.name]
		if res == nil {
			r.gone = append(r.gone, n.name)
			continue
		}
		// Without this version of a service, ztunnel may have discarded its endpoints.
		if r.held[res.id] = outdated; res.traits.IsService && (!n.held || res.traits.KeepsUnhealthy) {
			for member := range ts.table.relations().byService.All(n.name) {
				resend(member)
			}
		}
	}
	if b := ts.table.byNode[""]; b != nil && services {
		for _, res := range b.members {
			if res.traits.IsService {
				resend(res)
			}
		}
	}
	r.send(sb, ts, nil, false)
}
