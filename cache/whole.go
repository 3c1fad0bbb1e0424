package cache

import (
	"iter"
	"slices"
)

// advance takes a whole subscription to the end of the log.
func (f *typeSub) advance(d *stepBuilder) error {
	if f.behind() {
		if f.cursor < f.table.log.floor {
			return ErrTooFarBehind
		}
		merged := f.table.log.since(f.cursor, f.typ, f.form)
		d.work = append(d.work, func() {
			fr := merged()
			d.stamps = union(d.stamps, fr.stamps)
			d.addPlanned(f.typ, false, fr.before, fr.mainFor(f.sub.node), fr.after)
		})
	}
	f.cursor, f.localChanged = f.sub.cache.revision, false
	return nil
}

// answer returns the replies to keys that were asked for beside a wildcard.
func (f *typeSub) answer(asked keySet) []edit {
	var edits []edit
	var sent keySet
	for key := range asked {
		if f.seen(f.table.byName[key]) == nil {
			edits = append(edits, edit{name: key, force: true})
		}
		for r := range f.table.lookup(key) {
			if f.seen(r) != nil && !sent.has(r.name) {
				sent.add(r.name)
				edits = append(edits, edit{name: r.name, next: r, aliased: r.name != key})
			}
		}
	}
	return edits
}

// start puts a whole subscription at the end of the log, and sends what differs from the
// versions that the client holds. With none, that is the shared snapshot.
func (f *typeSub) start(d *stepBuilder, versions iter.Seq2[[]byte, []byte], asked keySet) {
	f.cursor, f.localChanged = f.sub.cache.revision, false
	var r resume
	if versions != nil {
		r.compare(f, versions)
	}
	slices.Sort(r.gone)
	var edits []edit
	for _, name := range slices.Compact(r.gone) {
		edits = append(edits, edit{name: name, prev: stale})
		delete(asked, name)
	}
	for key := range asked {
		if res := f.table.byName[key]; f.seen(res) == nil && (res == nil || r.held == nil || r.held[res.id] == absent) {
			edits = append(edits, edit{name: key, force: true})
		}
	}

	chunks := make([]part, 0, len(f.table.byNode)+1)
	for node, b := range f.table.byNode {
		local := node != "" && node == f.sub.node
		// Services, which have no node, must be ordered against removals.
		if r.needsAll(d, f, b, local) && (node != "" || len(edits) == 0 && r.held == nil) {
			chunks = append(chunks, f.table.chunk(b, f.typ, f.form, local))
			continue
		}
		edits = r.appendEdits(edits, f.table, b, currentIn(f.form, local))
	}
	d.send(f, edits, true, chunks...)
}
