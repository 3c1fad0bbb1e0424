package manifest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// docs/manifests.md states these times.
const (
	// A change counts once its file has been unchanged for renameDelay if it was
	// renamed into place, and for writeDelay if it was written in place or deleted.
	renameDelay, writeDelay = 250 * time.Millisecond, time.Second
	// removalDelay is the longest that an object outlasts its definition.
	removalDelay = 5 * time.Second
	// The tree is scanned on a timer too, since some file systems send no events.
	idlePoll, busyPoll = time.Second, 50 * time.Millisecond
)

// maxArriving bounds the bytes that a scan parses of files whose change does not count yet.
const maxArriving = 1 << 20

// A Source keeps a store equal to a file or a folder tree.
type Source struct {
	root   string
	reader fact.Reader
	store  *store.Store
	log    *slog.Logger

	files  map[string]*file
	merger merger
	// published is what the store holds, and dirty says that files differs.
	published state
	dirty     bool
	delayed   map[fact.Key]delayedChange
	// unreadable has the files that are reported as broken, in order.
	unreadable []string

	failure   atomic.Pointer[failure]
	rereading sync.Mutex
	// lastScan is when the latest scan began, and lastInSync the latest that left nothing waiting.
	lastScan, lastInSync atomic.Pointer[time.Time]
	// wake asks for a scan.
	wake chan struct{}
}

// A delayedChange is a difference that is held back. next is nil for a removal.
type delayedChange struct {
	next  *object
	since time.Time
}

// A failure is a period during which some file could not be read.
type failure struct {
	err   error
	since time.Time
}

// Open reads path into st. Its error names every broken file.
func Open(path string, reader fact.Reader, st *store.Store, log *slog.Logger) (*Source, error) {
	if path == "" {
		return nil, errors.New("the path of the manifests is empty")
	}
	s := &Source{
		root: filepath.Clean(path), reader: reader, store: st, log: log,
		files: map[string]*file{}, published: state{}, wake: make(chan struct{}, 1),
	}
	s.lastScan.Store(new(time.Time))
	s.lastInSync.Store(new(time.Time))
	l := list(s.root)
	for name, err := range l.faults {
		s.files[name] = &file{err: err}
	}
	for name, v := range l.files {
		f := &file{seen: v, written: true}
		s.files[name] = f
		for try := 1; !s.load(name, f, v); try++ {
			time.Sleep(writeDelay / 2)
			var err error
			if v, err = resolve(name); err == nil && try == 10 {
				err = errors.New("it keeps changing while it is read")
			}
			if err != nil {
				f.err = fileError(name, err)
				break
			}
		}
	}
	if err := s.faults(s.unreadableNames()); err != nil {
		return nil, err
	}
	s.publish(time.Now())
	if err := s.merger.conflictErrors(); err != nil {
		return nil, err
	}
	return s, nil
}

// Run reloads until ctx ends.
func (s *Source) Run(ctx context.Context) error {
	s.store.MarkSynced()
	w := newWatcher(s.log.With("path", s.root))
	defer w.close()
	for ctx.Err() == nil {
		start, poll := time.Now(), busyPoll
		if s.scan(w, start) {
			poll = idlePoll
			s.lastInSync.Store(&start)
		}
		s.lastScan.Store(&start)
		// Scanning a large tree takes at most half a core.
		w.wait(ctx, s.wake, max(busyPoll, min(time.Since(start), idlePoll)), poll)
	}
	return nil
}

// Confirm returns nil once the store is at least as new as the files were at since.
// While files keep changing, that is so once the longest delay has passed.
func (s *Source) Confirm(ctx context.Context, since time.Time) error {
	for !s.lastInSync.Load().After(since) && !s.lastScan.Load().After(since.Add(writeDelay+removalDelay+idlePoll)) {
		select {
		case s.wake <- struct{}{}:
		default:
		}
		if !pause.For(ctx, busyPoll/2) {
			return ctx.Err()
		}
	}
	return nil
}

// Unconfirmed is always nil: Confirm only waits, and never fails.
func (*Source) Unconfirmed() error { return nil }

// Status is degraded while a file is served from its last good content.
func (s *Source) Status() store.Status {
	if t := s.failure.Load(); t != nil {
		return store.Status{Degraded: t.err, Staleness: time.Since(t.since)}
	}
	return store.Status{}
}

// scan takes in the changes that count by now, and reports whether that is all of them.
func (s *Source) scan(w *watcher, now time.Time) (inSync bool) {
	l := list(s.root)
	w.watch(l.folders)
	s.adopt(l, now)
	for name, v := range l.files {
		s.present(name, v, w.events[v.target], now)
	}
	clear(w.events)
	inSync = true
	for name, f := range s.files {
		if _, listed := l.files[name]; !listed {
			s.absent(name, f, l, now)
		}
		inSync = inSync && !f.pending
	}
	if s.dirty {
		s.publish(now)
	}
	return inSync && !s.dirty
}

// publish puts the differences into the store as one batch, but for those that must wait.
func (s *Source) publish(now time.Time) {
	contents, changing := make(map[string]*content, len(s.files)), false
	for name, f := range s.files {
		if changing = changing || f.pending; f.good != nil && !f.missing {
			contents[name] = f.good
		}
	}
	changes := s.merger.update(contents)
	for key, d := range s.delayed {
		if _, superseded := changes[key]; !superseded {
			changes[key] = d.next
		}
	}
	for _, name := range s.unreadable {
		changes.report("unreadable " + name)
	}
	s.unreadable = s.unreadableNames()
	for _, name := range s.unreadable {
		changes.report("unreadable "+name, unreadable(name, s.files[name].err))
	}
	delayed := map[fact.Key]delayedChange{}
	delay := func(key fact.Key) bool {
		since := cmp.Or(s.delayed[key].since, now)
		if now.Sub(since) >= removalDelay {
			return false
		}
		delayed[key] = delayedChange{changes[key], since}
		return true
	}
	arriving := sync.OnceValues(func() (map[fact.Key]bool, bool) { return s.arriving(now) })
	mustStay := func(o *object) bool {
		if kind := o.Key.Kind; !o.replaced && kind != fact.KindPod && kind != fact.KindEndpointSlice && kind != fact.KindNode {
			return true // its loss may let a caller in, and its file may be half written or about to return
		}
		keys, known := arriving()
		return !known || keys[o.Key]
	}
	var items, removals []store.Item
	for key, o := range changes {
		old := s.published[key]
		switch isReport := key.Kind == fact.KindReport; {
		case o == old:
		case o == nil:
			if isReport || !mustStay(old) || !delay(key) {
				delete(s.published, key)
				removals = append(removals, store.Item{Key: key})
			}
		case old != nil && conflicts(s.merger.definitions[key]):
		case isReport && old != nil && fact.Equal(o.Fact, old.Fact):
		case changing && isReport && strings.HasPrefix(key.Name, duplicateSubject) && delay(key):
			// An object on its way between two files is in both for a moment.
		default:
			s.published[key], items = o, append(items, o.Item)
		}
	}
	s.delayed, s.dirty = delayed, len(delayed) > 0
	s.noteFailure()
	s.store.Put(append(items, removals...)...)
}

// arriving returns the objects in the files whose change does not count yet. They
// are not known if such a file is empty or too large to parse at every scan, or
// if a file has just broken.
func (s *Source) arriving(now time.Time) (keys map[fact.Key]bool, known bool) {
	keys = map[fact.Key]bool{}
	var size int64
	for name, f := range s.files {
		switch {
		case f.seen.info == nil:
		case f.pending:
			if size += f.seen.info.Size(); size > maxArriving {
				return nil, false
			}
			text, err := readFile(f.seen)
			c, broken := (&parser{name: name, reader: s.reader}).parse(text, false)
			if err != nil || broken != nil || len(text) == 0 {
				return nil, false
			}
			for _, o := range c.objects {
				keys[o.Key] = true
			}
		case (f.err != nil || f.seen.info.Size() == 0 && !f.renamed()) && now.Sub(f.changedAt) < removalDelay:
			return nil, false
		}
	}
	return keys, true
}

// unreadableNames returns the files that are broken, in order.
func (s *Source) unreadableNames() (names []string) {
	for name, f := range s.files {
		if f.err != nil && !f.missing {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (s *Source) faults(names []string) error {
	var errs []error
	for _, name := range names {
		errs = append(errs, s.files[name].err)
	}
	return errors.Join(errs...)
}

// noteFailure keeps the status short, since every probe and admin call is given it.
func (s *Source) noteFailure() {
	var next *failure
	if err := s.faults(s.unreadable[:min(len(s.unreadable), maxNamed)]); err != nil {
		if len(s.unreadable) > maxNamed {
			err = fmt.Errorf("%w\nand %d more files", err, len(s.unreadable)-maxNamed)
		}
		next = &failure{err, time.Now()}
		if old := s.failure.Load(); old != nil {
			next.since = old.since
		}
	}
	s.failure.Store(next)
}
