package shadow

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/analysis/diff"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

const (
	// checkInterval is how often the clocks are compared with the grace period.
	checkInterval = 100 * time.Millisecond
	// maxEvents bounds the responses that wait to be compared. Past it, the clients stop reading.
	maxEvents = 256
	// A watch asks what is expected at most once in minAskInterval, and while
	// anything is, at least once in maxAskInterval.
	minAskInterval, maxAskInterval = time.Second, time.Minute
)

// A comparison compares two live servers.
type comparison struct {
	// Ours and Theirs are clients that have not run yet.
	Ours, Theirs *client.Client
	// Grace is how long a difference may last before it counts.
	Grace time.Duration
	// Timeout bounds the wait for both first states. Zero means no bound.
	Timeout time.Duration
	// Watch keeps comparing until the context ends. Otherwise only the differences
	// present at the start are judged, which takes Grace at most, whatever the churn.
	Watch bool
	// Ask returns the differences that are expected as things stand. It
	// is called only while the servers differ, and before any difference is reported.
	Ask    func(context.Context) (diff.Expected, error)
	report *report
}

// seconds is a duration that JSON gives in seconds.
type seconds time.Duration

func (s seconds) MarshalJSON() ([]byte, error) { return json.Marshal(time.Duration(s).Seconds()) }
func (s seconds) String() string               { return time.Duration(s).Round(10 * time.Microsecond).String() }

// A race is a change that both servers delivered.
type race struct {
	diff.ID
	Removed bool      `json:"removed"`
	First   diff.Side `json:"first"`
	Lead    seconds   `json:"leadSeconds"`
}

// A summary counts the resources that either side held at the end, the differences
// that outlived the grace period, those still within it, and the expected ones.
type summary struct {
	Type      string `json:"type"`
	Resources int    `json:"resources"`
	Lasting   int    `json:"lasting"`
	Pending   int    `json:"pending"`
	Expected  int    `json:"expected,omitempty"`
	Ours      tally  `json:"ours"`
	Theirs    tally  `json:"theirs"`
}

// A tally totals the races that one side won.
type tally struct {
	Count int     `json:"first"`
	Mean  seconds `json:"meanLeadSeconds"`
	Max   seconds `json:"maxLeadSeconds"`
	total seconds
}

// An event is an update, a failure or, with neither, a sync.
type event struct {
	side   int
	update *client.Update
	err    error
}

type run struct {
	comparison
	*tracker
	summary summary
	started bool // both first states have arrived
	synced  [2]bool
	lost    [2]error // why a side is disconnected
	start   time.Time

	asked, nextAsk time.Time // when Ask last returned, and when it may be called again
	askErr         string    // its last failure
	// shown has the expected differences as they were reported, and changed the
	// resources that may have others since.
	shown   map[diff.ID]string
	changed map[diff.ID]struct{}
}

// Run compares the servers. It fails if one cannot be reached at the start or
// is disconnected at the end; only a watch outlives a reconnection.
func (s comparison) Run(ctx context.Context) error {
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.report.stop = cancel
	events := make(chan event, maxEvents)
	for side, c := range []*client.Client{s.Ours, s.Theirs} {
		post := func(e event) {
			select {
			case events <- e:
			case <-ctx.Done():
			}
		}
		clients.Go(func() {
			_ = c.Run(ctx, client.Handler{ // it returns when ctx ends
				OnUpdate:     func(u client.Update) { post(event{side: side, update: &u}) },
				OnSync:       func() { post(event{side: side}) },
				OnDisconnect: func(err error) { post(event{side: side, err: err}) },
			})
		})
	}
	r := &run{comparison: s, tracker: newTracker(), shown: map[diff.ID]string{}, changed: map[diff.ID]struct{}{}}
	err := r.loop(ctx, events)
	if r.count(); r.started && (err == nil || s.Watch) {
		s.report.finish(r.summary)
	}
	if err == nil && r.summary.Lasting > 0 {
		err = cmdutil.ErrReported
	}
	return cmp.Or(s.report.writeErr, err)
}

func (r *run) loop(ctx context.Context, events <-chan event) error {
	began := time.Now()
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			if !r.Watch || !r.started {
				return fmt.Errorf("stopped before the comparison was complete: %w", context.Cause(ctx))
			}
			return r.whyUnsynced()
		case e := <-events:
			if err := r.handle(e); err != nil {
				return err
			}
		case now := <-ticker.C:
			for range len(events) { // what has arrived already is not late
				if err := r.handle(<-events); err != nil {
					return err
				}
			}
			if !r.started && r.Timeout > 0 && now.Sub(began) >= r.Timeout {
				return fmt.Errorf("%w within %s", r.whyUnsynced(), r.Timeout)
			}
			if r.live() && r.check(ctx, now) {
				return nil
			}
		}
	}
}

func (r *run) live() bool { return r.synced[0] && r.synced[1] }

// whyUnsynced says why the first side that is not synced is not.
func (r *run) whyUnsynced() error {
	for side, name := range []string{"our", "the other"} {
		switch {
		case r.lost[side] != nil:
			return r.lost[side]
		case !r.synced[side]:
			return fmt.Errorf("%s server sent no complete state", name)
		}
	}
	return nil
}

// check reports lasting differences, and says whether the run is over.
func (r *run) check(ctx context.Context, now time.Time) (done bool) {
	cutoff := now.Add(-r.Grace)
	waiting := !r.Watch && cutoff.Before(r.start)
	if !r.Watch {
		cutoff = r.start
	}
	switch due := !waiting && r.due(cutoff); {
	case due && r.Watch && now.Before(r.nextAsk):
		return false
	case due, r.asked.IsZero() && r.due(r.start), len(r.shown) > 0 && now.Sub(r.asked) > maxAskInterval:
		r.ask(ctx)
	}
	if ctx.Err() != nil || waiting && r.due(cutoff) {
		return false
	}
	for _, d := range r.lasting(cutoff) {
		r.summary.Lasting++
		r.report.difference("DIFFERENCE", d)
	}
	r.showExpected()
	return !r.Watch
}

// ask learns what is expected. If it cannot, what was expected last still is.
func (r *run) ask(ctx context.Context) {
	began, first := time.Now(), r.asked.IsZero()
	expected, err := r.Ask(ctx)
	r.asked = time.Now()
	r.nextAsk = r.asked.Add(max(minAskInterval, 4*r.asked.Sub(began))) // the server builds the mesh again for it
	if err != nil {
		if ctx.Err() == nil && err.Error() != r.askErr {
			r.askErr = err.Error()
			r.report.notice("cannot tell intended differences from real ones: " + r.askErr)
		}
		return
	}
	for _, id := range r.expect(expected, !first, r.asked) {
		r.report.resolved(id)
	}
	for _, id := range r.unequal() {
		r.changed[id] = struct{}{}
	}
}

func (r *run) showExpected() {
	var fresh []diff.Difference
	for id := range r.changed {
		if d, found := r.expectedIn(id); found && d.String() != r.shown[id] {
			r.shown[id], fresh = d.String(), append(fresh, d)
		} else if !found && r.open[id] == nil {
			delete(r.shown, id)
		}
	}
	clear(r.changed)
	slices.SortFunc(fresh, diff.ByID)
	for _, d := range fresh {
		r.report.difference("EXPECTED", d)
	}
}

func (r *run) handle(e event) error {
	switch {
	case e.err != nil:
		if !r.Watch || !r.started {
			return e.err
		}
		if r.synced[e.side] {
			r.report.notice(e.err.Error() + "; reconnecting")
		}
		r.synced[e.side], r.lost[e.side] = false, e.err
	case e.update == nil:
		r.synced[e.side], r.lost[e.side] = true, nil
		if r.live() {
			r.start, r.started = time.Now(), true
			r.compareAll(r.start)
			if r.Watch {
				r.report.notice("both servers are synced; comparing")
			}
		}
	case e.update.Rejected != nil:
		return fmt.Errorf("%s: %w", sides[e.side], e.update.Rejected)
	default:
		r.apply(e.side, e.update)
	}
	return nil
}

func (r *run) apply(side int, u *client.Update) {
	for _, resource := range u.Removed {
		r.deliver(side, diff.IDOf(resource), nil, u.Received)
	}
	for _, resource := range slices.Concat(u.Added, u.Changed) {
		r.deliver(side, diff.IDOf(resource), resource.Message(), u.Received)
	}
}

func (r *run) deliver(side int, id diff.ID, m proto.Message, now time.Time) {
	race, resolved := r.set(side, id, m, now)
	if !r.asked.IsZero() {
		r.changed[id] = struct{}{}
	}
	if resolved {
		r.report.resolved(id)
	}
	if race == nil || !r.Watch || !r.live() {
		return
	}
	wins := &r.summary.Ours
	if race.First == diff.Theirs {
		wins = &r.summary.Theirs
	}
	wins.Count, wins.total = wins.Count+1, wins.total+race.Lead
	wins.Mean, wins.Max = wins.total/seconds(wins.Count), max(wins.Max, race.Lead)
	r.report.raced(*race)
}

func (r *run) count() {
	r.summary.Resources, r.summary.Expected = len(r.held[0]), len(r.shown)
	for id := range r.held[1] {
		if r.held[0][id] == nil {
			r.summary.Resources++
		}
	}
	for _, d := range r.open {
		if !d.reported() {
			r.summary.Pending++
		}
	}
}
