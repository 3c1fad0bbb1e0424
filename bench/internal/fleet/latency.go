package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ambit-mesh/ambit/bench/internal/plan"
)

// Record makes the clients note every change to what they hold, until Deliveries.
// Their logs get room beforehand for what the events from first to last bring.
func (f *Fleet) Record(first, last plan.Event) {
	changes := 0
	for _, ids := range f.catalog.plan.Changed[first : last+1] {
		changes += len(ids)
	}
	for _, c := range f.clients {
		if c.view.Role == plan.Wildcard {
			c.mu.Lock()
			c.log = make([]receipt, 0, min(changes, 1<<14))
			c.mu.Unlock()
		}
	}
	f.recording.Store(true)
}

// A Delivery is how long one event took to reach one client in whole.
type Delivery struct {
	Event   plan.Event
	Role    plan.Role
	Latency time.Duration
	// Home is the latency of the part that is on the client's own node or that it
	// enforces. It is negative if there is none.
	Home time.Duration
}

// Deliveries ends a recording, and visits the deliveries of the events from
// first on, which were due at the given times. It returns how often a client was
// sent content that the plan does not have, with an example.
func (f *Fleet) Deliveries(first plan.Event, due []time.Duration, visit func(Delivery)) (unknown int, example string) {
	f.recording.Store(false)
	t := timer{first: first, due: due, worst: make([]Delivery, len(due))}
	for _, c := range f.clients {
		c.mu.Lock()
		t.variants = f.catalog.all()
		for _, r := range c.log {
			if !t.variants[r.next].known && r.id != f.ignored {
				if unknown++; unknown == 1 {
					example = fmt.Sprintf("%s was sent %s with wrong content", c.name, f.catalog.title(r.id))
				}
			}
		}
		if !c.slow {
			t.measure(c, visit)
		}
		c.log = nil
		c.mu.Unlock()
	}
	return unknown, example
}

// A step is a change to what a client should hold under one name.
type step struct {
	id    plan.ID
	event plan.Event
	want  plan.Want
	home  bool
	due   time.Duration
	// at is when the client had it or a later state, or never.
	at time.Duration
}

// An arrival is a change to what a client does hold under one name.
type arrival struct {
	at      time.Duration
	content plan.Content
}

const never time.Duration = -1

// A timer turns one client's log after another into deliveries.
type timer struct {
	first    plan.Event
	due      []time.Duration
	variants []variant

	steps    []step
	arrivals []arrival
	worst    []Delivery // by event
}

func (t *timer) measure(c *client, visit func(Delivery)) {
	t.steps = t.steps[:0]
	for e, id := range c.view.Touched(t.first, t.first+plan.Event(len(t.due))-1) {
		before, after := c.view.Want(id, e-1), c.view.Want(id, e)
		if before.Content != after.Content || before.Optional != after.Optional {
			t.steps = append(t.steps, step{id, e, after, before.Home || after.Home, t.due[e-t.first], never})
		}
	}
	slices.SortFunc(t.steps, func(a, b step) int { return cmp.Or(cmp.Compare(a.id, b.id), cmp.Compare(a.event, b.event)) })
	t.steps = slices.CompactFunc(t.steps, func(a, b step) bool { return a.id == b.id && a.event == b.event })
	slices.SortStableFunc(c.log, func(a, b receipt) int { return cmp.Compare(a.id, b.id) })
	for i := range t.worst {
		t.worst[i] = Delivery{t.first + plan.Event(i), c.view.Role, never, never}
	}

	for steps, log := t.steps, c.log; len(steps) > 0; {
		id, n := steps[0].id, 1
		for n < len(steps) && steps[n].id == id {
			n++
		}
		for len(log) > 0 && log[0].id < id {
			log = log[1:]
		}
		held := c.held.get(id)
		if len(log) > 0 && log[0].id == id {
			held = log[0].prev
		}
		t.arrivals = append(t.arrivals[:0], arrival{never, t.variants[held].content})
		for ; len(log) > 0 && log[0].id == id; log = log[1:] {
			if content := t.variants[log[0].next].content; content != t.arrivals[len(t.arrivals)-1].content {
				t.arrivals = append(t.arrivals, arrival{log[0].at, content})
			}
		}
		align(steps[:n], t.arrivals)
		for _, s := range steps[:n] {
			if w := &t.worst[s.event-t.first]; s.at != never && !s.want.Optional {
				if w.Latency = max(w.Latency, s.at-s.due); s.home {
					w.Home = max(w.Home, s.at-s.due)
				}
			}
		}
		steps = steps[n:]
	}
	for _, d := range t.worst {
		if d.Latency != never {
			visit(d)
		}
	}
}

// align sets when each step of one resource was met. The first arrival is what
// the client held before.
//
// A resource can return to an earlier content, so an arrival may fit several
// steps. Going backwards, it is taken for the latest that was due and is not
// taken yet. That is exact for a server that sends every step, however late, and
// for one that merges. A step that the client already met when it was due took
// no delivery and keeps never, and the steps that it undid were met at that time.
func align(steps []step, arrivals []arrival) {
	met := never // when the client had the state of a later step
	for a := len(arrivals) - 1; a >= 0; a-- {
		arrived := arrivals[a]
		matched := -1
		for i := len(steps) - 1; a > 0 && i >= 0 && matched < 0; i-- {
			if steps[i].due <= arrived.at && steps[i].want.Accepts(arrived.content) {
				matched = i
			}
		}
		if a > 0 && matched < 0 {
			continue // content that no step asks for
		}
		for i := len(steps) - 1; i > matched; i-- {
			if s := &steps[i]; s.want.Accepts(arrived.content) {
				met = s.due
			} else {
				s.at = met
			}
		}
		if a > 0 {
			met, steps[matched].at, steps = arrived.at, arrived.at, steps[:matched]
		}
	}
}
