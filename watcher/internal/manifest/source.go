package manifest

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

const (
	// gather lets the steps of one save, or of one checkout, land in one reload.
	gather = 20 * time.Millisecond
	// settle is how long a file must stay unchanged, or missing, to be believed.
	settle = 500 * time.Millisecond
	// emptySettle takes its place for a file that was emptied in place.
	emptySettle = 2 * time.Second
	// openLimit takes its place for a file that its writer has not closed.
	openLimit = 5 * time.Minute
	// missingLimit is how long the objects that guard others outlast their file.
	missingLimit = 5 * time.Second
	// holdLimit is the longest that a removal waits for other files to settle.
	holdLimit = 5 * time.Second
	// The tree is polled too, since some file systems send no events.
	idlePoll, busyPoll = time.Second, 100 * time.Millisecond
)

// A Source keeps a store equal to a file or a folder tree.
type Source struct {
	root   string
	reader fact.Reader
	store  *store.Store
	log    *slog.Logger

	activity *activity
	notifier *notifier // nil when only polling
	warnOnce sync.Once

	files map[string]*file
	// published is what the store holds, and dirty says that files differs.
	published state
	dirty     bool
	heldSince time.Time
	// replaced has the objects of files that a rename replaced since nothing was held.
	replaced map[fact.Key]bool

	trouble   atomic.Pointer[trouble]
	rereading sync.Mutex
	looks     looks
}

// A trouble is a run of time during which some file could not be read.
type trouble struct {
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
		activity: newActivity(), files: map[string]*file{}, published: state{}, replaced: map[fact.Key]bool{},
	}
	l := list(s.root, s.watch)
	for name, err := range l.faults {
		s.files[name] = &file{err: err}
	}
	for name, stamp := range l.files {
		f := &file{}
		s.files[name] = f
		for try := 1; !s.load(name, f, stamp, false); try++ {
			time.Sleep(settle)
			var err error
			if stamp, err = resolve(name); err == nil && try == 10 {
				err = errors.New("it keeps changing while it is read")
			}
			if err != nil {
				f.err = fileError(name, err)
				break
			}
		}
	}
	if err := s.faults(); err != nil {
		return nil, err
	}
	s.publish(nil)
	return s, nil
}

// Run reloads until ctx ends.
func (s *Source) Run(ctx context.Context) error {
	s.store.MarkSynced()
	if n, err := newNotifier(s.activity); err != nil {
		s.warn(err)
	} else {
		s.notifier = n
		defer n.close()
	}
	for {
		start, poll := time.Now(), idlePoll
		unsettled := s.reload(start)
		if s.looks.note(start, !unsettled && !s.dirty); unsettled {
			poll = busyPoll
		}
		// Looking at a large tree takes at most half a core.
		rest := max(gather, min(time.Since(start), idlePoll))
		select {
		case <-s.activity.wake:
		case <-time.After(poll):
		case <-ctx.Done():
			return nil
		}
		select {
		case <-time.After(rest):
		case <-ctx.Done():
			return nil
		}
	}
}

// Status is degraded while a file is served from its last good content.
func (s *Source) Status() store.Status {
	if t := s.trouble.Load(); t != nil {
		return store.Status{Degraded: t.err, Staleness: time.Since(t.since)}
	}
	return store.Status{}
}

func (s *Source) watch(folder string) {
	if s.notifier == nil {
		return
	}
	if err := s.notifier.watch(folder); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		s.warn(err)
	}
}

func (s *Source) warn(err error) {
	if !errors.Is(err, errors.ErrUnsupported) {
		s.warnOnce.Do(func() { s.log.Warn("cannot watch the manifests, so they are polled", "path", s.root, "error", err) })
	}
}

func (s *Source) drain() {
	if s.notifier != nil {
		s.notifier.drain()
	}
}

// reload takes in what has settled, and reports whether anything has not.
func (s *Source) reload(now time.Time) (unsettled bool) {
	l := list(s.root, s.watch)
	s.drain()
	if s.notifier != nil {
		s.notifier.keep(l.folders)
	}
	for name := range l.faults {
		if s.files[name] == nil {
			s.files[name] = &file{}
		}
	}
	h := &hold{replaced: s.replaced}
	for name, stamp := range l.files {
		if !s.present(name, stamp, now) {
			unsettled, h.settling = true, append(h.settling, stamp)
		}
	}
	for name, f := range s.files {
		if _, ok := l.files[name]; !ok {
			unsettled = !s.absent(name, f, l, now) || unsettled
		}
	}
	s.drain()
	// After a rename, this look may have seen half of a change to several files.
	h.all = s.activity.renamedSince(now)
	unsettled = unsettled || h.all
	s.activity.expire(now)
	if s.dirty {
		if s.heldSince.IsZero() {
			s.heldSince = now
		}
		if !unsettled || now.Sub(s.heldSince) >= holdLimit {
			h = nil
		}
		s.publish(h)
	}
	return unsettled
}

// publish puts the differences into the store, as one batch. Given a hold it
// keeps back removals and duplicates, because an object may be on its way
// between two files.
func (s *Source) publish(h *hold) {
	contents := map[string]*content{}
	for name, f := range s.files {
		if f.good != nil && !f.missing {
			contents[name] = f.good
		}
	}
	next := merge(contents)
	for name, f := range s.files {
		if f.missing {
			next.keepGuards(f.good)
		} else if f.err != nil {
			next.report("unreadable "+name, fact.Finding{
				Code:   fact.CodeUnreadableFile,
				Object: place(name, f.err),
				Effect: "It cannot be read, so its last good content, if there was any, stays in force: " + f.err.Error(),
				Fix:    "Correct or restore it. To drop a file's objects, delete the file, or rename an empty one over it.",
				Closed: true,
			})
		}
	}
	var items []store.Item
	held := false
	for key, o := range next {
		old := s.published[key]
		switch isReport := key.Kind == fact.KindReport; {
		case o == old, isReport && old != nil && fact.Equal(o.Fact, old.Fact):
		case h != nil && isReport && strings.HasPrefix(key.Name, duplicateSubject):
			held = true
		default:
			s.published[key], items = o, append(items, o.Item)
		}
	}
	for key := range s.published {
		switch {
		case next[key] != nil:
		case h != nil && key.Kind != fact.KindReport && h.keeps(key):
			held = true
		default:
			delete(s.published, key)
			items = append(items, store.Item{Key: key})
		}
	}
	if s.dirty = held; !held {
		s.heldSince = time.Time{}
		clear(s.replaced)
	}
	s.noteTrouble()
	s.store.Put(items...)
}

func (s *Source) faults() error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		if f := s.files[name]; !f.missing {
			errs = append(errs, f.err)
		}
	}
	return errors.Join(errs...)
}

func (s *Source) noteTrouble() {
	var next *trouble
	if err := s.faults(); err != nil {
		next = &trouble{err, time.Now()}
		if old := s.trouble.Load(); old != nil {
			next.since = old.since
		}
	}
	s.trouble.Store(next)
}
