package server

import "sync/atomic"

// maxIdleWorkers is twice as many as a sweep wakes at once.
const maxIdleWorkers = 32

// workers run the senders that have something to do. A goroutine for each stream would hold a
// stack for life, and find it cold at each push. A sender that blocks keeps its worker and
// delays nobody, since another starts when none is idle.
type workers struct {
	next    chan *sender
	idle    atomic.Int32
	stopped chan struct{}
}

func (w *workers) start(s *sender) {
	select {
	case w.next <- s:
	default:
		go w.work(s)
	}
}

func (w *workers) work(s *sender) {
	for s != nil {
		s.run()
		if s = nil; w.idle.Add(1) <= maxIdleWorkers {
			select {
			case s = <-w.next:
			case <-w.stopped:
			}
		}
		w.idle.Add(-1)
	}
}
