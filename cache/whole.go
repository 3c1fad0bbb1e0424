package cache

import (
	"iter"
	"slices"
)

// advance takes a whole subscription to the end of the log.
func (ts *typeSub) advance(sb *stepBuilder) error {
	if ts.behind() {
		if ts.cursor < ts.table.log.floor {
			return ErrTooFarBehind
		}
		sb.frames[ts.typ] = ts.table.log.since(ts.cursor, ts.typ, ts.form)
		if ts.spared != nil {
			sb.frames[ts.typ] = ts.spared.without(sb.frames[ts.typ], slices.Clone(ts.table.log.after(ts.cursor)), ts.sub.node)
		}
	}
	ts.cursor, ts.localChanged = ts.sub.cache.revision, false
	return nil
}

// answer returns the replies to keys that were asked for beside a wildcard.
func (ts *typeSub) answer(asked keySet) []edit {
	var edits []edit
	var sent keySet
	for key := range asked {
		if ts.seen(ts.table.byName[key]) == nil {
			edits = append(edits, edit{name: key, force: true})
		}
		for r := range ts.table.lookup(key) {
			if ts.seen(r) != nil && !sent.has(r.name) {
				sent.add(r.name)
				edits = append(edits, edit{name: r.name, next: r, aliased: r.name != key})
			}
		}
	}
	return edits
}

// start puts a whole subscription at the end of the log, and sends what differs from the
// versions that the client holds. With none, that is the shared snapshot.
func (ts *typeSub) start(sb *stepBuilder, versions iter.Seq2[[]byte, []byte], asked keySet) {
	ts.cursor, ts.localChanged = ts.sub.cache.revision, false
	var r resume
	if versions != nil {
		r.compare(ts, versions)
		r.spare(ts)
	}
	r.send(sb, ts, asked, true)
}

// send sends what differs from what the client holds, and answers the keys that it has asked for.
func (r *resume) send(sb *stepBuilder, ts *typeSub, asked keySet, due bool) {
	edits := make([]edit, 0, len(r.gone))
	for _, name := range r.gone {
		edits = append(edits, edit{name: name, prev: stale})
		delete(asked, name)
	}
	for key := range asked {
		if res := ts.table.byName[key]; ts.seen(res) == nil && (res == nil || r.held == nil || r.held[res.id] == absent) {
			edits = append(edits, edit{name: key, force: true})
		}
	}

	var services chunk
	chunks := make([]part, 0, len(ts.table.byNode)+2)
	for node, b := range ts.table.byNode {
		local := node != "" && node == ts.sub.node
		if node == "" && r.resendsAll(ts, b) {
			services = ts.table.resent(b, ts.form)
			continue
		}
		// Services, which have no node, must be ordered against removals.
		if r.needsAll(sb, ts, b, local) && (node != "" || len(edits) == 0 && r.held == nil) {
			chunks = append(chunks, ts.table.chunk(b, ts.typ, ts.form, local))
			continue
		}
		edits = r.appendEdits(edits, ts.table, b, currentIn(ts.form, local))
	}
	sb.sendBetween(ts, services, edits, due, chunks)
}
