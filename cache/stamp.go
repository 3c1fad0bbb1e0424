package cache

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"
)

// maxTouches bounds the revisions that a subscription remembers being touched by.
// The oldest are kept, so its lag is still right.
const maxTouches = 64

// A Stamp has the number and the times of a revision. It goes to each client that the revision
// concerns, so that push latency can be measured.
type Stamp struct {
	Revision uint64
	// Observed is when its oldest change reached the watcher, Started when computing
	// began, and Committed when the cache had it.
	Observed, Started, Committed time.Time

	// The server sets these: how many clients have answered, and how long after Committed the
	// last one was sent the revision and answered it.
	Acknowledged, Rejected atomic.Int32
	LastSent, LastAnswered atomic.Int64
}

// touchedBy notes that a revision concerns the subscription in particular.
func (s *Subscription) touchedBy(stamp *Stamp) {
	if n := len(s.touches); n == 0 || n < maxTouches && s.touches[n-1] != stamp {
		s.touches = append(s.touches, stamp)
	}
}

// Oldest returns the oldest revision that concerns the client and that Next has
// not returned yet, or nil. Any goroutine may call it.
func (s *Subscription) Oldest() *Stamp {
	s.cache.mu.Lock() // the owner changes its typeSubs under the read lock
	defer s.cache.mu.Unlock()
	stamps := s.touches
	for _, ts := range s.typeSubs {
		if ts != nil && ts.whole() && ts.behind() {
			revisions := ts.table.log.after(ts.cursor)
			if i := slices.IndexFunc(revisions, func(r *revision) bool { return r.visible[ts.form] }); i >= 0 {
				stamps = union(stamps, []*Stamp{revisions[i].Stamp})
			}
		}
	}
	if len(stamps) == 0 {
		return nil
	}
	return stamps[0]
}

// union merges two ascending lists without changing either.
func union(a, b []*Stamp) []*Stamp {
	if len(a) == 0 {
		return b
	}
	if len(b) == 0 {
		return a
	}
	both := slices.Concat(a, b)
	slices.SortFunc(both, func(x, y *Stamp) int { return cmp.Compare(x.Revision, y.Revision) })
	return slices.Compact(both)
}
