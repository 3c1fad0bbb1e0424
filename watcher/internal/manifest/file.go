package manifest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/fsnotify/fsnotify"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A file is what a Source knows of one path.
type file struct {
	// good is its last good content, and err what is wrong with it now.
	good *content
	err  error
	// read is the version that was read last, and sum the hash of its text.
	read version
	sum  uint64
	// retry says that it could not be opened, which may pass with no new version.
	retry bool

	// seen is its latest version, or none, and has been so since changedAt.
	seen      version
	changedAt time.Time
	// pending says that the latest change does not count yet.
	pending bool
	// written says that this file was written under its name, and recreated that the name was free before.
	written, recreated bool
	// missing says that its deletion counts. The rest is kept in case it returns.
	missing bool
}

// renamed reports whether the latest version took the place of an earlier one in a single step.
func (f *file) renamed() bool { return !f.written && !f.recreated }

func unreadable(name string, err error) fact.Finding {
	if at, ok := errors.AsType[*lineError](err); ok {
		name = fmt.Sprintf("%s:%d", name, at.line)
	}
	return fact.Finding{
		Code:   fact.CodeUnreadableFile,
		Object: name,
		Effect: "It cannot be read, so its last good content, if there was any, stays in force: " + err.Error(),
		Fix:    "Correct or restore it. To drop a file's objects, delete the file, or rename an empty one over it.",
		Closed: true,
	}
}

// broken returns the files that are served from their last good content, by fileID.
func (s *Source) broken() map[uint64][]*file {
	byID := map[uint64][]*file{}
	for _, f := range s.files {
		if f.err != nil && f.good != nil && f.read.info != nil {
			byID[f.read.fileID()] = append(byID[f.read.fileID()], f)
		}
	}
	return byID
}

// adopt notes the names that are new. A broken file takes its last good content to its new name.
func (s *Source) adopt(l *listing, now time.Time) {
	broken := s.broken()
	for name := range l.faults {
		if s.files[name] == nil {
			s.files[name] = &file{pending: true, changedAt: now}
		}
	}
	for name, v := range l.files {
		if s.files[name] != nil {
			continue
		}
		s.files[name] = &file{}
		for _, old := range broken[v.fileID()] {
			if old.read.same(v) {
				s.files[name].good = old.good
			}
		}
	}
}

// present reads a listed file once its change counts. events are those since the last scan.
func (s *Source) present(name string, v version, events fsnotify.Op, now time.Time) {
	f := s.files[name]
	if f.missing {
		f.missing, s.dirty = false, true
	}
	if wrote := events.Has(fsnotify.Write); wrote || !v.same(f.seen) {
		written := wrote || v.sameFile(f.seen) && !events.Has(fsnotify.Create)
		if !f.pending || written || f.written || f.seen.info == nil || v.info.Size() == 0 {
			f.changedAt = now // one rename after another does not start the delay again
		}
		f.recreated = f.recreated && f.pending || f.seen.info == nil
		f.written, f.pending = written, true
	}
	f.seen, f.recreated = v, f.recreated || events.Has(fsnotify.Remove|fsnotify.Rename)
	delay := renameDelay
	if f.written || f.recreated && v.info.Size() == 0 {
		delay = writeDelay
	}
	if (f.pending || f.retry) && now.Sub(f.changedAt) >= delay && s.load(name, f, v) {
		f.pending = false
	}
}

// absent deals with a file that was not listed.
func (s *Source) absent(name string, f *file, l *listing, now time.Time) {
	if f.seen.info != nil {
		f.seen, f.changedAt, f.pending = version{}, now, true
	}
	if now.Sub(f.changedAt) < writeDelay {
		return
	}
	f.pending = false
	if err := l.faults[name]; err != nil {
		s.dirty, f.missing, f.sum = s.dirty || f.missing, false, 0
		s.setError(f, err)
		return
	}
	if l.hides(name) {
		f.changedAt = now.Add(-writeDelay / 2) // so that it gets time to come back along with its folder
		return
	}
	s.dirty, f.missing = s.dirty || !f.missing, true
	if now.Sub(f.changedAt) > writeDelay+removalDelay {
		delete(s.files, name)
	}
}

func (s *Source) setError(f *file, err error) {
	s.dirty = s.dirty || fmt.Sprint(err) != fmt.Sprint(f.err)
	f.err = err
}

// load reads one version of a file. It returns false, and changes nothing, if the file changes meanwhile.
func (s *Source) load(name string, f *file, v version) bool {
	text, err := readFile(v)
	if after, gone := resolve(v.target); gone != nil || !after.same(v) {
		return false
	}
	_, f.retry = errors.AsType[*fs.PathError](err)
	if f.read, f.seen = v, v; err != nil {
		f.sum = 0
		s.setError(f, fileError(name, err))
		return true
	}
	sum := xxhash.Sum64(text)
	if sum == f.sum {
		return true
	}
	f.sum = sum
	// A file that had objects and now has only other YAML is more likely cut short than meant so.
	hadObjects := f.good != nil && len(f.good.objects) > 0
	c, err := (&parser{name: name, reader: s.reader, inspect: s.store.Inspects()}).parse(text, name == s.root || hadObjects)
	if err == nil && hadObjects && !f.renamed() {
		if err = c.cutShort(f.good); err != nil {
			f.sum, err = 0, fileError(name, err) // the same text counts once it is renamed into place
		}
	}
	if s.setError(f, err); err != nil {
		return true
	}
	if len(text) == 0 && !f.renamed() {
		c.findings = []fact.Finding{{
			Code: fact.CodeUnreadableFile, Object: name, Fix: "Generate it again, or delete it.",
			Effect: "It is empty, as a failed command leaves a file, so nothing that it was meant to hold is in force.",
		}}
	}
	for i := 0; hadObjects && i < len(f.good.objects); i++ {
		f.good.objects[i].replaced = !f.written
	}
	f.good, s.dirty = c, true
	return true
}

// cutShort judges what was written in place over a file that had objects.
func (c *content) cutShort(before *content) error {
	if !c.kubernetes {
		return errors.New("it was emptied in place, as by a command that failed")
	}
	known := sets.New(before.incomplete...)
	for _, key := range c.incomplete {
		if !known.Has(key) {
			return fmt.Errorf(`%s has no spec or no rules, as in a file that was cut short; if that is meant, write "spec: {}" or "rules: []"`, key)
		}
	}
	return nil
}

func readFile(v version) ([]byte, error) {
	// Without O_NONBLOCK, a FIFO that took the file's place would block for ever.
	f, err := os.OpenFile(v.target, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, fs.ErrInvalid
	}
	return readText(f, v.info.Size())
}
