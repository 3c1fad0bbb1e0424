package server

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/server/internal/transfer"
	"github.com/ambit-mesh/ambit/server/internal/wire"
)

// How long the first requests for addresses and for policies wait for each other, so
// that the two can be answered in a safe order. ztunnel always sends both.
const (
	ztunnelPairWait = time.Second
	otherPairWait   = 100 * time.Millisecond
)

// A sender writes a stream's responses. It has no goroutine of its own: whenever it is woken, a
// worker runs it until it has nothing left to do.
type sender struct {
	*stream
	// wakes counts the wake-ups that it has yet to act on. Whoever raises it from 0 starts a
	// worker, and sets tick before.
	wakes atomic.Int32
	tick  time.Time
	// confirmed says that Options.Confirm has shown the cache to be at least as new as the
	// state that the client resumed with.
	confirmed bool
	// pairDeadline is until when one first request waits for the other, if it does.
	pairDeadline time.Time
	// response is reused for each write.
	response wire.Response
}

// startSender subscribes the stream to the cache until it ends.
func (st *stream) startSender() *sender {
	s := &sender{stream: st}
	if remotes := st.server.opts.Remotes; remotes != nil {
		st.admit(remotes.Admit)
	}
	st.sub.Store(st.server.cache.Subscribe(cache.View{
		Node: st.viewNode(), AllPolicies: st.server.opts.AllPolicies, Confined: st.caller.bound(), Lacks: st.who.release.Lacks(), Wake: s.wake,
	}))
	context.AfterFunc(st.ctx, s.nudge)
	return s
}

// wake has the sender run. tick is the time of the shared tick, if that is the cause.
func (s *sender) wake(tick time.Time) {
	if s.wakes.Add(1) == 1 {
		s.tick = tick
		s.server.workers.start(s)
	}
}

// nudge says that the inbox has grown, the window has opened or the stream has ended.
func (s *sender) nudge() { s.wake(time.Time{}) }

func (s *sender) run() {
	if !s.tick.IsZero() {
		s.server.pacer.note(s.tick)
	}
	for seen := s.wakes.Load(); seen > 0; seen = s.wakes.Add(-seen) {
		if in, ok := s.takeTurn(); s.ctx.Err() != nil || ok && (!s.confirm(in) || !s.step(in)) {
			s.sub.Load().Close()
			s.mu.Lock()
			s.keep(0)
			s.mu.Unlock()
			return // wakes stays above 0, so it never runs again
		}
	}
}

// takeTurn takes the inbox if the client is ready for more. Otherwise the sender will be woken
// again.
func (s *sender) takeTurn() (inbox, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.window.full() {
		s.stall.start()
		return inbox{}, false
	}
	if s.stall.stop(); s.waitsForPair() {
		return inbox{}, false
	}
	s.stepping = true
	in := s.inbox.take(s.started)
	if len(s.inbox.requests) > 0 {
		s.nudge()
	}
	return in, true
}

func (s *sender) waitsForPair() bool {
	if !s.unpaired() {
		s.pairDeadline = time.Time{}
		return false
	}
	if !s.pairDeadline.IsZero() && time.Now().Before(s.pairDeadline) {
		return true
	}
	// The other request may be a large one that is on its way.
	if !s.pairDeadline.IsZero() && !s.conn.raw.Transferring() {
		return false
	}
	wait := otherPairWait
	if s.who.isZtunnel() {
		wait = ztunnelPairWait
	}
	s.pairDeadline = time.Now().Add(wait)
	time.AfterFunc(wait, s.nudge)
	return true
}

// unpaired reports whether only one of the first requests for addresses and for policies has
// come. Answering it alone could send the two out of order, or skip Options.Confirm when only
// the other request shows that the client is resuming.
func (s *sender) unpaired() bool {
	opened := s.inbox.opened
	fresh := opened &^ s.started
	return fresh.has(cache.Address) && !opened.has(cache.Authorization) ||
		fresh.has(cache.Authorization) && !opened.has(cache.Address)
}

// step answers requests and takes the client to the newest revision. It reports false if
// the stream has ended.
func (s *sender) step(in inbox) bool {
	var permit *transfer.Permit
	if s.wantsSnapshot(in) {
		if permit = s.server.sending.Acquire(s.ctx, s.conn.raw); permit == nil {
			return false
		}
	}
	step, err := s.sub.Load().Next(in.requests...)
	if in.release(); in.footprint > 0 {
		s.mu.Lock()
		s.keep(s.inbox.footprint)
		s.mu.Unlock()
	}
	if err != nil {
		s.evict(codes.Unavailable, "%v; reconnect to resume", err)
		return false
	} else if s.caller.remote() && s.ctx.Err() != nil { // see Readmit
		return false
	}

	record := sent{at: time.Now(), stamps: step.Stamps}
	if s.started != in.opened {
		record.span = Span{0, step.Revision}
	} else if len(step.Stamps) > 0 {
		record.span = Span{step.Stamps[0].Revision, step.Revision}
	}
	for i, r := range step.Responses {
		if record.size = r.Size(); record.size > maxResponse {
			s.evict(codes.ResourceExhausted, "the %s response would be %d MiB, above ztunnel's limit of %d; subscribe on demand",
				r.Type, record.size>>20, maxResponse>>20)
			return false
		}
		if record.typ, record.parts = r.Type, r.Parts; i == len(step.Responses)-1 {
			record.last, record.permit = true, permit
		}
		s.server.counts.resources.Add(uint64(r.Items))
		if !s.write(step.Revision, record, wire.Response{TypeURL: r.Type.URL(), Parts: r.Parts}) {
			return false
		}
	}
	for _, url := range in.unknown {
		if !s.write(step.Revision, sent{at: record.at, last: true}, wire.Response{TypeURL: url}) {
			return false
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started, s.stepping, s.stepped = in.opened, false, step.Revision
	return true
}

// wantsSnapshot reports whether the requests ask for all addresses from nothing, and there are
// many. The permit is acquired before the snapshot is taken, so that waiting clients keep no
// old one in memory.
func (s *sender) wantsSnapshot(in inbox) bool {
	return slices.ContainsFunc(in.requests, func(r cache.Request) bool {
		return (r.Type == cache.Address || r.Type == cache.Workload) && r.Versions == nil && r.Wildcard(!s.started.has(r.Type))
	}) && s.server.cache.Stats().Bytes[cache.Address] >= transfer.Large
}

func (s *sender) write(revision uint64, record sent, r wire.Response) bool {
	s.mu.Lock()
	r.Nonce = s.window.add(s.response.Nonce[:0], revision, record)
	s.stall.start()
	s.mu.Unlock()

	s.response = r
	err := s.rpc.SendMsg(&s.response)
	s.response.Parts = nil
	s.mu.Lock()
	s.stall.stop()
	s.mu.Unlock()
	if err != nil {
		s.end(err)
		return false
	}
	s.server.counts.responses.Add(1)
	s.server.counts.bytes.Add(uint64(record.size))
	return true
}
