package server

import (
	"math"
	"slices"
	"time"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/cache/ztunnel"
)

// A Delivery is a client's answer to one push.
type Delivery struct {
	// Changes are the revisions that the push brought, oldest first. It is empty for
	// a first state and for the answer to a lookup. The slice is shared.
	Changes        []*cache.Stamp
	Sent, Answered time.Time
	// Rejected says that the client rejected some part of it.
	Rejected bool
}

// countAnswer is called under the stream's lock.
func (s *Server) countAnswer(node string, d Delivery) {
	for _, change := range d.Changes {
		if d.Rejected {
			change.Rejected.Add(1)
		} else {
			change.Acknowledged.Add(1)
		}
		if sent := int64(d.Sent.Sub(change.Committed)); sent > change.LastSent.Load() {
			change.LastSent.Store(sent)
		}
		change.LastAnswered.Store(int64(d.Answered.Sub(change.Committed)))
	}
	if node != "" {
		s.answers.note(node, d)
	}
}

// A Rejection is a NACK.
type Rejection struct {
	TypeURL string
	// Reason is the client's own text. ztunnel names each resource and its fault.
	Reason string
	// Cut is how many bytes of it were not kept.
	Cut int
	At  time.Time
}

// A Stream describes one open stream.
type Stream struct {
	// ID and Node are what the client says of itself. Both are empty before its first request.
	ID, Node string
	// Ztunnel says that it calls itself one. Version is its ISTIO_VERSION, which gives its Release.
	Ztunnel bool
	Version string
	Release ztunnel.Release
	// ReadOnly says that it only looks at its node's view, by its own word or by its role.
	ReadOnly bool
	Peer     string
	Opened   time.Time
	// Types are those that it has subscribed to.
	Types []cache.Type
	// Synced says that it has answered its first state.
	Synced bool
	// Waiting is when the oldest change that concerns it and that it has not
	// answered reached the watcher, or when it connected if it has not synced. It is
	// zero if there is none.
	Waiting time.Time
	// Latency is how long its latest answered push took, from the watcher to the answer.
	Latency time.Duration
	// Rejection is the latest, or nil.
	Rejection *Rejection
	// Standing are those that are not made good yet, oldest first.
	Standing []Standing

	// unanswered is the oldest revision that it may have yet to answer.
	unanswered uint64
	rejected   []Span
}

// Answered reports whether the client has answered every revision up to this one
// that concerns it.
func (s Stream) Answered(revision uint64) bool { return s.Synced && revision < s.unanswered }

// Rejected reports whether the client has rejected a part of the push that
// brought it a revision.
func (s Stream) Rejected(revision uint64) bool {
	return slices.ContainsFunc(s.rejected, func(span Span) bool { return span.First <= revision && revision <= span.Last })
}

// RejectedPush is Rejected, but does not count a first state, which brings every revision before it.
func (s Stream) RejectedPush(revision uint64) bool {
	return slices.ContainsFunc(s.rejected, func(span Span) bool { return 0 < span.First && span.First <= revision && revision <= span.Last })
}

// Streams describes the open streams, in no order.
func (s *Server) Streams() []Stream {
	open := s.openStreams()
	streams := make([]Stream, len(open))
	for i, st := range open {
		streams[i] = st.describe()
	}
	return streams
}

// OldestRelease returns the oldest release that an open stream has claimed to be.
func (s *Server) OldestRelease() ztunnel.Release {
	oldest := ztunnel.Newest
	for _, st := range s.openStreams() {
		st.mu.Lock()
		if st.who.version != "" {
			oldest = min(oldest, st.who.release)
		}
		st.mu.Unlock()
	}
	return oldest
}

// describe looks at the cache, then the sender, then the window. A revision moves
// through them in that order, so it cannot be missed.
func (st *stream) describe() Stream {
	d := Stream{Peer: st.conn.raw.RemoteAddr().String(), Opened: st.opened, unanswered: math.MaxUint64}
	waitsFor := func(change *cache.Stamp) {
		if d.unanswered = min(d.unanswered, change.Revision); d.Waiting.IsZero() || change.Observed.Before(d.Waiting) {
			d.Waiting = change.Observed
		}
	}
	if sub := st.sub.Load(); sub != nil {
		if oldest := sub.Oldest(); oldest != nil {
			waitsFor(oldest)
		}
	}

	st.mu.Lock()
	defer st.mu.Unlock()
	d.ID, d.Node, d.Latency, d.Rejection, d.rejected = st.who.id, st.caller.Place(st.who.node), st.latency, st.rejection, slices.Clone(st.window.rejected)
	d.Ztunnel, d.Version, d.Release = st.who.isZtunnel(), st.who.version, st.who.release
	d.ReadOnly, d.Standing = st.onlyReads(), st.window.rejections.standing()
	for t := cache.Address; t <= cache.Workload; t++ {
		if st.inbox.opened.has(t) {
			d.Types = append(d.Types, t)
		}
	}
	if st.stepping {
		d.unanswered = min(d.unanswered, st.stepped+1)
	}
	d.Synced = st.window.answered > 0 && st.started == st.inbox.opened
	for _, s := range st.window.sent {
		if len(s.stamps) > 0 {
			waitsFor(s.stamps[0])
		}
		d.Synced = d.Synced && (s.span.First > 0 || s.span.Last == 0)
	}
	if !d.Synced {
		d.Waiting = st.opened
	}
	return d
}

// onlyReads reports whether the client serves no node, by its own word or by its role. The caller holds st.mu.
func (st *stream) onlyReads() bool {
	return st.who.readOnly || st.caller != nil && st.caller.Role == Reader
}

// Stats are a server's totals.
type Stats struct {
	// Resources counts those sent and those removed.
	Responses, Resources, Bytes, Rejections, Evictions uint64
	// RefusedResumes counts the streams that were ended because Options.Confirm failed.
	RefusedResumes uint64
}

// Stats returns the totals so far.
func (s *Server) Stats() Stats {
	c := &s.counts
	return Stats{c.responses.Load(), c.resources.Load(), c.bytes.Load(), c.rejections.Load(), c.evictions.Load(), c.refusedResumes.Load()}
}
