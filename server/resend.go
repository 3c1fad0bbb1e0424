package server

import (
	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/cache/ztunnel"
)

// ResendBytes estimates what the reconnect of one open stream, taken at random, is sent
// again: every address if it is of a ztunnel that returns no versions, and otherwise nothing.
func (s *Server) ResendBytes() int {
	streams, old := s.Streams(), 0
	for _, st := range streams {
		if st.Ztunnel && st.Release < ztunnel.Versions {
			old++
		}
	}
	return s.cache.Stats().Bytes[cache.Address] * old / max(1, len(streams))
}
