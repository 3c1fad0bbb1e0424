package server

import (
	"slices"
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

// A sender writes a stream's responses.
type sender struct {
	*stream
	sub *cache.Subscription
	// stall runs while the sender waits for the client.
	stall watchdog
	// confirmed says that Options.Confirm has shown the cache to be at least as new as the
	// state that the client resumed with.
	confirmed bool
}

func (st *stream) send() {
	view := cache.View{Node: st.who.node, AllPolicies: st.server.opts.AllPolicies, Confined: st.caller.bound(), Lacks: st.who.release.Lacks()}
	s := sender{stream: st, sub: st.server.cache.Subscribe(view)}
	defer s.sub.Close()
	st.sub.Store(s.sub)
	stallTimeout := st.server.opts.StallTimeout
	s.stall = newWatchdog(st.ctx, s.progress, func() {
		st.evict(codes.Unavailable, "the client has neither read nor acknowledged for more than %v; reconnect to resume", stallTimeout)
	})

	for {
		idleSince := time.Now()
		select {
		case tick := <-s.sub.Woken():
			if tick.After(idleSince) {
				st.server.pacer.note(tick)
			}
		case <-st.nudge:
		case <-st.ctx.Done():
			return
		}
		if in, ok := s.awaitTurn(); !ok || !s.confirm(in) || !s.step(in) {
			return
		}
	}
}

// awaitTurn takes the inbox once the client is ready for more. It reports false
// if the stream has ended.
func (s *sender) awaitTurn() (inbox, bool) {
	var pairDeadline <-chan time.Time
	waited, stalling := false, false
	for {
		s.mu.Lock()
		full, unpaired := s.window.full(), !waited && s.unpaired()
		if !full && !unpaired {
			s.stepping = true
			in := s.inbox.take(s.started)
			if len(s.inbox.requests) > 0 {
				s.nudgeSender()
			}
			s.mu.Unlock()
			return in, true
		}
		if full && !stalling {
			stalling = true
			s.stall.start(s.stallTimeout())
			defer s.stall.stop()
		}
		s.mu.Unlock()

		if unpaired && pairDeadline == nil {
			if pairDeadline = time.After(otherPairWait); s.who.isZtunnel() {
				pairDeadline = time.After(ztunnelPairWait)
			}
		}
		select {
		case <-s.nudge:
		case <-pairDeadline:
			// The other request may be a large one that is on its way.
			waited, pairDeadline = !s.conn.raw.Transferring(), nil
		case <-s.ctx.Done():
			return inbox{}, false
		}
	}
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

// stallTimeout is how long the client may make no progress. The caller holds s.mu.
func (s *sender) stallTimeout() time.Duration {
	return s.server.opts.StallTimeout + time.Duration(s.window.bytes()>>20)*time.Second
}

func (s *sender) progress() progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := progress{unanswered: len(s.window.sent), stallTimeout: s.stallTimeout()}
	if s.conn.streams.Load() == 1 {
		p.written = s.conn.raw.Written()
	}
	return p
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
	step, err := s.sub.Next(in.requests...)
	in.release()
	if err != nil {
		s.evict(codes.Unavailable, "%v; reconnect to resume", err)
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
		if i == len(step.Responses)-1 {
			record.last, record.permit = true, permit
		}
		s.server.counts.resources.Add(uint64(r.Items))
		if !s.write(step.Revision, record, &wire.Response{TypeURL: r.Type.URL(), Parts: r.Parts}) {
			return false
		}
	}
	for _, url := range in.unknown {
		if !s.write(step.Revision, sent{at: record.at, last: true}, &wire.Response{TypeURL: url}) {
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

func (s *sender) write(revision uint64, record sent, r *wire.Response) bool {
	s.mu.Lock()
	r.Nonce = s.window.add(revision, record)
	s.stall.start(s.stallTimeout())
	s.mu.Unlock()

	err := s.rpc.SendMsg(r)
	s.stall.stop()
	if err != nil {
		s.end(err)
		return false
	}
	s.server.counts.responses.Add(1)
	s.server.counts.bytes.Add(uint64(record.size))
	return true
}
