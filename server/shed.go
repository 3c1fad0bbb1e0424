package server

import "time"

// Shed ends one stream so that its client connects again, perhaps to another
// replica. It spares streams that share a connection, and reports whether it
// found any other.
func (s *Server) Shed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for st := range s.streams {
		if c := st.conn; c.streams.Load() == 1 && !c.closing.Swap(true) {
			st.end(routineClose("this replica has more than its share of streams"))
			// A client that kept its connection would come straight back.
			time.AfterFunc(flushTime, func() { c.raw.Close() })
			return true
		}
	}
	return false
}
