package server

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxFollowed is how many revisions later one may take the place of a followed one.
	maxFollowed = 1024
	// maxAnswers bounds the answers that are remembered.
	maxAnswers = 1 << 15
)

// An Answer is that of a node's proxy or agent to a revision.
type Answer struct {
	Revision uint64
	Node     string
	// Took runs from when the revision's oldest change reached the watcher.
	Took     time.Duration
	Rejected bool
}

// An answerLog remembers the latest answers to the revisions that are followed. Any other
// answer costs it one load.
type answerLog struct {
	followed [maxFollowed]atomic.Uint64

	mu   sync.Mutex
	ring []Answer
	next int
}

// Follow has the server remember each node's answer to a revision that is yet to be committed.
func (s *Server) Follow(revision uint64) { s.answers.followed[revision%maxFollowed].Store(revision) }

func (l *answerLog) note(node string, d Delivery) {
	for _, change := range d.Changes {
		if l.followed[change.Revision%maxFollowed].Load() != change.Revision {
			continue
		}
		a := Answer{change.Revision, node, d.Answered.Sub(change.Observed), d.Rejected}
		l.mu.Lock()
		if len(l.ring) < maxAnswers {
			l.ring = append(l.ring, a)
		} else {
			l.ring[l.next], l.next = a, (l.next+1)%maxAnswers
		}
		l.mu.Unlock()
	}
}

// Answers returns the remembered answers to some revisions, in no order.
func (s *Server) Answers(revisions map[uint64]bool) map[uint64][]Answer {
	s.answers.mu.Lock()
	defer s.answers.mu.Unlock()
	found := map[uint64][]Answer{}
	for _, a := range s.answers.ring {
		if revisions[a.Revision] {
			found[a.Revision] = append(found[a.Revision], a)
		}
	}
	return found
}
