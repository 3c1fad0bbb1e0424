package manifest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A file is what a Source knows of one path.
type file struct {
	// good is its last good content, and err what is wrong with it now.
	good *content
	err  error
	// read is the version last read, at readAt, and sum the hash of its bytes.
	read   stamp
	readAt time.Time
	sum    uint64
	// retry says that it could not be opened, which may pass with no new version.
	retry bool
	// seen is the latest version, or none, and has been so since seenAt.
	seen   stamp
	seenAt time.Time
	// missing says that it has gone, though not yet for missingLimit.
	missing bool
}

func place(name string, err error) string {
	if at, ok := errors.AsType[*lineError](err); ok {
		return fmt.Sprintf("%s:%d", name, at.line)
	}
	return name
}

// present reads a listed file if it has changed and settled. It returns false
// while the file has yet to settle.
func (s *Source) present(name string, stamp stamp, now time.Time) bool {
	f := s.files[name]
	if f == nil {
		f = &file{}
		for _, old := range s.files {
			if old.err != nil && old.read.info != nil && sameVersion(old.read.info, stamp.info) {
				f.good = old.good // a broken file takes its last good content to its new name
			}
		}
		s.files[name] = f
	}
	if f.missing {
		f.missing, s.dirty = false, true
	}
	if !stamp.same(f.seen) {
		f.seen, f.seenAt = stamp, now
	}
	last := s.activity.last(stamp.target)
	if !last.at.After(f.readAt) {
		if stamp.same(f.read) {
			return !f.retry || s.load(name, f, stamp, false)
		}
		last = note{}
	}
	quiet := min(now.Sub(f.seenAt), now.Sub(last.at))
	relinked := f.read.info != nil && f.read.target != stamp.target
	var settled, whole bool
	switch {
	case last.action == writing:
		settled = quiet >= openLimit
	case last.action == renamed, relinked && last.action != written:
		settled, whole = true, true
	case stamp.info.Size() == 0:
		settled = quiet >= emptySettle
	default:
		settled = quiet >= settle
	}
	before := f.good
	if !settled || !s.load(name, f, stamp, whole) {
		return false
	}
	if whole && before != nil && before != f.good {
		for _, o := range before.objects {
			s.replaced[o.Key] = true
		}
	}
	return true
}

// absent deals with a file that was not listed. It returns false while the file
// may be in the middle of being replaced.
func (s *Source) absent(name string, f *file, l *listing, now time.Time) bool {
	if f.seen.info != nil || f.seenAt.IsZero() {
		f.seen, f.seenAt = stamp{}, now
	}
	if now.Sub(f.seenAt) < settle {
		return false
	}
	if err := l.faults[name]; err != nil {
		f.read, f.sum = stamp{}, 0
		s.setError(f, err)
		return true
	}
	for folder := range l.faults {
		if within(name, folder) {
			f.seenAt = now.Add(-settle / 2) // so that it gets time to come back along with its folder
			return true
		}
	}
	if f.good != nil && now.Sub(f.seenAt) < missingLimit {
		s.dirty, f.missing = s.dirty || !f.missing, true
		return true
	}
	delete(s.files, name)
	s.dirty = true
	return true
}

func (s *Source) setError(f *file, err error) {
	s.dirty = s.dirty || fmt.Sprint(err) != fmt.Sprint(f.err)
	f.err = err
}

// load reads one version of a file. It returns false, and changes nothing, if
// the file changes meanwhile. whole says that it was renamed into place.
func (s *Source) load(name string, f *file, stamp stamp, whole bool) bool {
	start := time.Now()
	data, err := readFile(stamp)
	s.drain()
	if info, gone := os.Stat(stamp.target); gone != nil || !sameVersion(info, stamp.info) ||
		s.activity.last(stamp.target).at.After(start) {
		return false
	}
	f.read, f.seen, f.readAt, f.retry = stamp, stamp, start, err != nil
	if err != nil {
		f.sum = 0
		s.setError(f, fileError(name, err))
		return true
	}
	sum := xxhash.Sum64(data)
	if sum == f.sum {
		return true
	}
	f.sum = sum
	// A file that had objects and now has only other YAML is more likely cut short than meant so.
	hadObjects := f.good != nil && len(f.good.objects) > 0
	c, err := (&parser{name: name, reader: s.reader, inspect: s.store.Inspects()}).parse(data, name == s.root || hadObjects)
	if err == nil && hadObjects && !whole {
		if err = c.cutShort(f.good); err != nil {
			f.sum, err = 0, fileError(name, err) // the same bytes count once they are renamed into place
		}
	}
	if s.setError(f, err); err == nil {
		if len(data) == 0 && !whole {
			c.findings = []fact.Finding{{
				Code: fact.CodeUnreadableFile, Object: name, Fix: "Generate it again, or delete it.",
				Effect: "It is empty, as a failed command leaves a file, so nothing that it was meant to hold is in force.",
			}}
		}
		f.good, s.dirty = c, true
	}
	return true
}

// cutShort judges what was written in place over a file that had objects.
func (c *content) cutShort(before *content) error {
	if !c.kubernetes {
		return errors.New("it was emptied in place, as by a command that failed")
	}
	for _, key := range c.bare {
		if !slices.Contains(before.bare, key) {
			return fmt.Errorf(`%s has no spec, as in a file that was cut short; for an empty one, write "spec: {}"`, key)
		}
	}
	return nil
}

func readFile(s stamp) ([]byte, error) {
	// Without O_NONBLOCK, a FIFO that took the file's place would block for ever.
	f, err := os.OpenFile(s.target, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, fs.ErrInvalid
	}
	return readAll(f, s.info.Size())
}
