package cache

import "slices"

// A frame is a merged range of the log, encoded once for all clients of one form.
//
// Its main part is grouped by node. A client that is given more about its own node, such as
// policy names, is sent what precedes that node's group, its own encoding of the group, and
// what follows.
type frame struct {
	typ                 Type
	form                form
	before, main, after part
	locals              map[string]localGroup
	stamps              []*Stamp // of the revisions that matter on any node
}

type localGroup struct {
	start, end int // in main.data
	items      int // between them
	edits      []edit
}

func newFrame(edits []edit, t Type, f form) *frame {
	for _, e := range edits {
		// When a NodeOnly resource moves, its old node must be sent a removal.
		if e.prev != nil && e.prev.traits.NodeOnly && e.next != nil && e.next.traits.NodeOnly && e.prev.traits.Node != e.node() {
			edits = append(edits, edit{name: e.name, prev: e.prev})
		}
	}
	p := order(edits, t, f)
	fr := &frame{typ: t, form: f, before: encode(p.before, t, f, ""), after: encode(p.after, t, f, "")}

	fr.main = allocPart(p.main, t, f, "")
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
	group := localGroup{start: len(fr.main.data), items: -fr.main.items, edits: edits}
	f, differs := fr.form, false
	for _, e := range edits {
		fr.main.add(e, fr.typ, f, false)
		differs = differs || e.visible(f, true) != e.visible(f, false) || e.next.seenBy(f, true) != e.next.seenBy(f, false)
	}
	if node == "" || !differs {
		return
	}
	group.end, group.items = len(fr.main.data), group.items+fr.main.items
	if fr.locals == nil {
		fr.locals = map[string]localGroup{}
	}
	fr.locals[node] = group
}

// appendMain appends the main part as a client on a node is given it.
func (fr *frame) appendMain(parts []part, node string) []part {
	group, ok := fr.locals[node]
	if !ok {
		return append(parts, fr.main)
	}
	return append(parts,
		part{fr.main.data[:group.start], fr.main.items - group.items},
		encode(group.edits, fr.typ, fr.form, node),
		part{data: fr.main.data[group.end:]})
}

// encode returns edits as a client on a node is given them.
func encode(edits []edit, t Type, f form, node string) part {
	p := allocPart(edits, t, f, node)
	for _, e := range edits {
		p.add(e, t, f, node != "" && e.node() == node)
	}
	return p
}

// allocPart returns an empty part with the capacity for edits.
func allocPart(edits []edit, t Type, f form, node string) part {
	size := 0
	for _, e := range edits {
		size += e.size(t, f, node != "" && e.node() == node)
	}
	return part{data: make([]byte, 0, size)}
}
