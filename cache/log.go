package cache

import (
	"slices"
	"sort"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// editOverhead is what a logged edit costs besides the bytes it keeps alive.
	editOverhead = 400
	// maxFrames bounds the merged ranges that are kept until the next commit.
	maxFrames = 64
)

// A revision is one commit's edits to one table. It never changes.
type revision struct {
	*Stamp
	edits []edit
	bytes int
	// visible says, by form, whether it matters to clients on any node.
	visible [numForms]bool
}

// A changeLog holds the revisions that some whole subscription has yet to be sent. The cache's
// lock guards all of it but frames.
type changeLog struct {
	revisions []*revision
	bytes     int
	// largest is the one revision that does not count towards the limit, so that a huge one
	// does not push every client off the log. It may be nil.
	largest *revision
	// floor is the newest revision that was dropped. A cursor below it is lost.
	floor uint64
	// changedAt is, by form, the newest revision that matters to clients on any node.
	changedAt [numForms]uint64

	// frames has the ranges that end at the newest revision, each merged when first wanted.
	framesMu sync.Mutex
	frames   *simplelru.LRU[frameKey, func() *frame]
}

type frameKey struct {
	first uint64
	form  form
}

func newChangeLog() changeLog {
	frames, _ := simplelru.NewLRU[frameKey, func() *frame](maxFrames, nil) // fails only for a size of 0
	return changeLog{frames: frames}
}

// append adds a revision, then drops old ones down to limit bytes besides the
// largest. The newest always stays.
func (l *changeLog) append(stamp *Stamp, edits []edit, limit int) {
	rev := &revision{Stamp: stamp, edits: edits}
	for _, e := range edits {
		rev.bytes += editOverhead
		if e.prev != nil {
			rev.bytes += len(e.prev.full.body) + len(e.prev.reduced.body)
		}
		for f := range numForms {
			if !rev.visible[f] && e.visible(f, false) {
				rev.visible[f], l.changedAt[f] = true, stamp.Revision
			}
		}
	}
	l.revisions = append(l.revisions, rev)
	l.bytes += rev.bytes
	l.frames.Purge()
	for {
		if l.largest == nil || rev.bytes > l.largest.bytes {
			l.largest = rev
		}
		if l.bytes-l.largest.bytes <= limit || len(l.revisions) == 1 {
			return
		}
		l.dropOldest()
	}
}

// dropThrough drops the revisions up to a number.
func (l *changeLog) dropThrough(number uint64) {
	for len(l.revisions) > 0 && l.revisions[0].Revision <= number {
		l.dropOldest()
	}
	if len(l.revisions) == 0 {
		l.frames.Purge()
	}
}

func (l *changeLog) dropOldest() {
	if l.largest == l.revisions[0] {
		l.largest = nil
	}
	l.floor = l.revisions[0].Revision
	l.bytes -= l.revisions[0].bytes
	l.revisions[0] = nil
	l.revisions = l.revisions[1:]
}

func (l *changeLog) after(cursor uint64) []*revision {
	return l.revisions[sort.Search(len(l.revisions), func(i int) bool { return l.revisions[i].Revision > cursor }):]
}

// since returns the frame of all revisions after a cursor, of which there must
// be at least one. The merging is left to the first caller of the result, who
// needs no lock.
func (l *changeLog) since(cursor uint64, t Type, f form) func() *frame {
	revisions := l.after(cursor)
	key := frameKey{revisions[0].Revision, f}

	l.framesMu.Lock()
	defer l.framesMu.Unlock()
	build, ok := l.frames.Get(key)
	if !ok {
		revisions = slices.Clone(revisions)
		build = sync.OnceValue(func() *frame {
			fr := newFrame(merge(revisions), t, f)
			fr.stamps = make([]*Stamp, 0, len(revisions))
			for _, rev := range revisions {
				if rev.visible[f] {
					fr.stamps = append(fr.stamps, rev.Stamp)
				}
			}
			return fr
		})
		l.frames.Add(key, build)
	}
	return build
}

// merge returns, for each name, its state before the first revision and after the last.
func merge(revisions []*revision) []edit {
	if len(revisions) == 1 {
		return slices.Clone(revisions[0].edits)
	}
	// Later revisions mostly have one edit each, or else repeat the same names.
	size := len(revisions[0].edits) + len(revisions)
	merged, at := append(make([]edit, 0, size), revisions[0].edits...), make(map[string]int, size)
	for i, e := range merged {
		at[e.name] = i
	}
	for _, rev := range revisions[1:] {
		for _, e := range rev.edits {
			if i, ok := at[e.name]; ok {
				merged[i].next = e.next
			} else {
				at[e.name] = len(merged)
				merged = append(merged, e)
			}
		}
	}
	return merged
}
