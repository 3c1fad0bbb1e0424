package manifest

import (
	"maps"
	"path/filepath"
	"sync"
	"time"
)

// An action is the last thing that happened to a path.
type action int

const (
	writing action = iota + 1 // its writer still has it open
	written
	renamed // into place
)

type note struct {
	action action
	at     time.Time
}

// An activity holds what the operating system has lately said about paths. It
// only speeds reloads up or holds them back: what changed is found by looking.
type activity struct {
	// wake receives when a look is worthwhile.
	wake chan struct{}

	mu         sync.Mutex
	notes      map[string]note
	lastRename time.Time
}

func newActivity() *activity {
	return &activity{wake: make(chan struct{}, 1), notes: map[string]note{}}
}

func (a *activity) record(path string, what action) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	if _, known := a.notes[path]; known || len(a.notes) < 2*maxEntries {
		a.notes[path] = note{what, now}
	}
	if what == renamed {
		a.lastRename = now
	}
}

func (a *activity) remove(path string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.notes, path)
}

func (a *activity) signal() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

// last returns the note on a file, or else the rename of a folder above it.
func (a *activity) last(path string) note {
	a.mu.Lock()
	defer a.mu.Unlock()
	if n, ok := a.notes[path]; ok {
		return n
	}
	for parent := filepath.Dir(path); parent != path; path, parent = parent, filepath.Dir(parent) {
		if n := a.notes[parent]; n.action == renamed {
			return n
		}
	}
	return note{}
}

func (a *activity) renamedSince(t time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.lastRename.After(t)
}

// expire forgets the notes that no look can need any more.
func (a *activity) expire(now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.notes, func(_ string, n note) bool {
		return now.Sub(n.at) > openLimit || n.action != writing && now.Sub(n.at) > 2*emptySettle
	})
}
