package server

import "time"

// A Rejection is a NACK.
type Rejection struct {
	TypeURL string
	// Reason is the client's own text. ztunnel names each resource and its fault.
	Reason string
	At     time.Time
}

// A Stream describes one open stream.
type Stream struct {
	// ID and Node are what the client says of itself. Both are empty before its first request.
	ID, Node string
	Peer     string
	Opened   time.Time
	// Rejection is the latest, or nil.
	Rejection *Rejection
}

// Streams describes the open streams, in no order.
func (s *Server) Streams() []Stream {
	open := s.openStreams()
	streams := make([]Stream, len(open))
	for i, st := range open {
		st.mu.Lock()
		streams[i] = Stream{ID: st.who.id, Node: st.who.node, Peer: st.conn.raw.RemoteAddr().String(), Opened: st.opened, Rejection: st.rejection}
		st.mu.Unlock()
	}
	return streams
}

// Stats are a server's totals.
type Stats struct {
	Responses, Bytes, Rejections, Evictions uint64
}

// Stats returns the totals so far.
func (s *Server) Stats() Stats {
	c := &s.counts
	return Stats{c.responses.Load(), c.bytes.Load(), c.rejections.Load(), c.evictions.Load()}
}
