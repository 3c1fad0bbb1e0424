package fakeapi

import (
	"maps"
	"slices"
	"sort"
	"sync"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// keptLists is how many versions of a kind can be paged through at once.
const keptLists = 4

// A store holds one kind. Its log is never cut, so the script is its bound.
type store struct {
	mu      sync.Mutex
	version int
	objects map[fact.Key]*object
	log     []change
	changed chan struct{} // closed and replaced on each change
	lists   []list        // the newest last
}

// A change has a nil prev for a new object.
type change struct{ prev, next *object }

// A list is all objects at one version, sorted.
type list struct {
	version int
	objects []*object
}

func newStore(k kind, initial []*object, version int) *store {
	s := &store{version: version, objects: map[fact.Key]*object{}, changed: make(chan struct{})}
	for _, o := range initial {
		if o.kind == k {
			s.objects[o.key] = o
		}
	}
	s.list() // so that sorting is no part of a server's start
	return s
}

func (s *store) put(o *object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version, s.log = o.version, append(s.log, change{s.objects[o.key], o})
	if o.deleted {
		delete(s.objects, o.key)
	} else {
		s.objects[o.key] = o
	}
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *store) currentVersion() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.version
}

func (s *store) list() list {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := len(s.lists); n == 0 || s.lists[n-1].version != s.version {
		sorted := slices.SortedFunc(maps.Values(s.objects), func(a, b *object) int { return a.key.Compare(b.key) })
		s.lists = append(s.lists[max(0, n+1-keptLists):], list{s.version, sorted})
	}
	return s.lists[len(s.lists)-1]
}

func (s *store) listAt(version int) (list, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.lists {
		if l.version == version {
			return l, true
		}
	}
	return list{}, false
}

// since returns the changes after a version, and what to wait on for more.
func (s *store) since(version int) ([]change, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log[sort.Search(len(s.log), func(i int) bool { return s.log[i].next.version > version }):], s.changed
}
