// Package fair shares a bounded resource among owners, such as client addresses, so that one
// who asks for much cannot lock out the others.
package fair

import (
	"container/list"
	"net"
	"sync"
)

// An owner is a hog if it has more than one in hogShare of the slots.
const hogShare = 64

// A Pool has a fixed number of slots, each idle or busy. When it is full, a newcomer evicts the
// first of these that exists: the longest idle slot of the largest hog, the longest idle slot of
// all, and the newest slot of that hog if it is that far ahead of the newcomer too. It is safe for
// concurrent use.
type Pool struct {
	size int

	mu     sync.Mutex
	taken  int
	owners map[string]*owner
	idle   list.List // longest idle first
}

type owner struct {
	name      string
	all, idle list.List
}

// A Slot is a place in a Pool. The methods of one that is nil, released or evicted do nothing.
type Slot struct {
	pool  *Pool
	owner *owner
	evict func()
	// The pool's lock guards these. inAll is nil once the slot is gone, and the others while it is busy.
	inAll, inIdle, inPoolIdle *list.Element
}

// NewPool returns a pool of the given size.
func NewPool(size int) *Pool { return &Pool{size: size, owners: map[string]*owner{}} }

// Take returns a busy slot, or nil if there is no room. If a later Take evicts the slot, that
// calls evict, which must not block.
func (p *Pool) Take(ownerName string, evict func()) *Slot {
	s, victim := p.take(ownerName, evict)
	if victim != nil {
		victim.evict()
	}
	return s
}

func (p *Pool) take(name string, evict func()) (s, victim *Slot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	o := p.owners[name]
	if o == nil {
		o = &owner{name: name}
	}
	if p.taken >= p.size {
		if victim = p.victim(o); victim == nil {
			return nil, nil
		}
		victim.remove()
	}
	s = &Slot{pool: p, owner: o, evict: evict}
	s.inAll, p.owners[name] = o.all.PushBack(s), o
	p.taken++
	return s, victim
}

func (p *Pool) victim(newcomer *owner) *Slot {
	largest, margin := newcomer, max(p.size/hogShare, 1)
	for _, o := range p.owners {
		if o.all.Len() > largest.all.Len() {
			largest = o
		}
	}
	switch {
	case largest.all.Len() > margin && largest.idle.Len() > 0:
		return largest.idle.Front().Value.(*Slot)
	case p.idle.Len() > 0:
		return p.idle.Front().Value.(*Slot)
	case largest.all.Len() > newcomer.all.Len()+margin:
		return largest.all.Back().Value.(*Slot)
	}
	return nil
}

// SetIdle says whether the slot may be evicted for any newcomer.
func (s *Slot) SetIdle(idle bool) {
	if s != nil {
		s.pool.mu.Lock()
		defer s.pool.mu.Unlock()
		s.setIdle(idle)
	}
}

func (s *Slot) setIdle(idle bool) {
	switch {
	case idle && s.inIdle == nil && s.inAll != nil:
		s.inIdle, s.inPoolIdle = s.owner.idle.PushBack(s), s.pool.idle.PushBack(s)
	case !idle && s.inIdle != nil:
		s.owner.idle.Remove(s.inIdle)
		s.pool.idle.Remove(s.inPoolIdle)
		s.inIdle, s.inPoolIdle = nil, nil
	}
}

// OwnerSlots returns how many slots its owner has, or 0 if it is gone.
func (s *Slot) OwnerSlots() int {
	if s == nil {
		return 0
	}
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	if s.inAll == nil {
		return 0
	}
	return s.owner.all.Len()
}

// Release gives the slot back.
func (s *Slot) Release() {
	if s != nil {
		s.pool.mu.Lock()
		defer s.pool.mu.Unlock()
		s.remove()
	}
}

func (s *Slot) remove() {
	if s.inAll == nil {
		return
	}
	s.setIdle(false)
	s.owner.all.Remove(s.inAll)
	s.inAll = nil
	if s.pool.taken--; s.owner.all.Len() == 0 {
		delete(s.pool.owners, s.owner.name)
	}
}

// Host returns the owner that a "host:port" stands for.
func Host(addr string) string {
	host, _, _ := net.SplitHostPort(addr)
	return host
}
