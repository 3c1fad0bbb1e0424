package cache

import "slices"

// A frame is a merged range of the log, encoded once for all clients of one form.
//
// Its main part is grouped by node. A client whose own node's group reads
// differently at home sends what comes before the group, its own version of the
// group, and what comes after.
type frame struct {
	typ                 Type
	form                form
	before, main, after part
	homes               map[string]homeGroup
	stamps              []*Stamp // of the revisions that matter on any node
}

type homeGroup struct {
	start, end int // in main.data
	items      int // between them
	edits      []edit
}

func newFrame(edits []edit, t Type, f form) *frame {
	for _, e := range edits {
		// When a resource that only its home sees moves, its old home must lose it.
		if e.prev != nil && e.prev.traits.HomeOnly && e.next != nil && e.next.traits.HomeOnly && e.prev.traits.Node != e.node() {
			edits = append(edits, edit{name: e.name, prev: e.prev})
		}
	}
	p := order(edits, t, f)
	fr := &frame{typ: t, form: f, before: encode(p.before, t, f, ""), after: encode(p.after, t, f, "")}

	fr.main = roomFor(p.main, t, f, "")
	for rest := p.main; len(rest) > 0; {
		node := rest[0].node()
		n := slices.IndexFunc(rest, func(e edit) bool { return e.node() != node })
		if n < 0 {
			n = len(rest)
		}
		fr.addGroup(node, rest[:n])
		rest = rest[n:]
	}
	return fr
}

func (fr *frame) addGroup(node string, edits []edit) {
	group := homeGroup{start: len(fr.main.data), items: -fr.main.items, edits: edits}
	f, differs := fr.form, false
	for _, e := range edits {
		fr.main.add(e, fr.typ, f, false)
		differs = differs || e.visible(f, true) != e.visible(f, false) || e.next.seenBy(f, true) != e.next.seenBy(f, false)
	}
	if node == "" || !differs {
		return
	}
	group.end, group.items = len(fr.main.data), group.items+fr.main.items
	if fr.homes == nil {
		fr.homes = map[string]homeGroup{}
	}
	fr.homes[node] = group
}

// mainFor returns the main part as a client on a node is given it.
func (fr *frame) mainFor(node string) []part {
	group, ok := fr.homes[node]
	if !ok {
		return []part{fr.main}
	}
	return []part{
		{fr.main.data[:group.start], fr.main.items - group.items},
		encode(group.edits, fr.typ, fr.form, node),
		{data: fr.main.data[group.end:]},
	}
}

// encode returns edits as a client on a node is given them.
func encode(edits []edit, t Type, f form, node string) part {
	p := roomFor(edits, t, f, node)
	for _, e := range edits {
		p.add(e, t, f, node != "" && e.node() == node)
	}
	return p
}

// roomFor returns an empty part that edits fit in.
func roomFor(edits []edit, t Type, f form, node string) part {
	size := 0
	for _, e := range edits {
		size += e.size(t, f, node != "" && e.node() == node)
	}
	return part{data: make([]byte, 0, size)}
}
