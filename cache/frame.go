package cache

import "slices"

// A frame is a merged range of the log, encoded once for all clients of one form.
//
// Its main part is grouped by node. A client whose own node's group reads
// differently at home sends what comes before the group, its own version of the
// group, and what comes after.
type frame struct {
	before, main, after part
	homes               map[string]homeGroup
	stamps              []*Stamp // of the revisions that matter on any node
}

type homeGroup struct {
	start, end int // in main.data
	items      int // between them
	own        part
}

func newFrame(edits []edit, t Type, f form) *frame {
	for _, e := range edits {
		// When a resource that only its home sees moves, its old home must lose it.
		if e.prev != nil && e.prev.traits.HomeOnly && e.next != nil && e.next.traits.HomeOnly && e.prev.traits.Node != e.node() {
			edits = append(edits, edit{name: e.name, prev: e.prev})
		}
	}
	p := order(edits, t)
	fr := &frame{before: encode(p.before, t, f, ""), after: encode(p.after, t, f, "")}

	size := 0
	for _, e := range p.main {
		size += e.size(t, f, false)
	}
	fr.main.data = make([]byte, 0, size)
	for rest := p.main; len(rest) > 0; {
		node := rest[0].node()
		n := slices.IndexFunc(rest, func(e edit) bool { return e.node() != node })
		if n < 0 {
			n = len(rest)
		}
		fr.addGroup(node, rest[:n], t, f)
		rest = rest[n:]
	}
	return fr
}

func (fr *frame) addGroup(node string, edits []edit, t Type, f form) {
	group := homeGroup{start: len(fr.main.data), items: -fr.main.items}
	differs := false
	for _, e := range edits {
		fr.main.add(e, t, f, false)
		differs = differs || e.visible(f, true) != e.visible(f, false) || e.next.seenBy(f, true) != e.next.seenBy(f, false)
	}
	if node == "" || !differs {
		return
	}
	group.end, group.items = len(fr.main.data), group.items+fr.main.items
	group.own = encode(edits, t, f, node)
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
		group.own,
		{data: fr.main.data[group.end:]},
	}
}

// encode returns edits as a client on a node is given them.
func encode(edits []edit, t Type, f form, node string) (p part) {
	for _, e := range edits {
		p.add(e, t, f, node != "" && e.node() == node)
	}
	return p
}
