package cache

import (
	"cmp"
	"slices"
)

// A chunk is a bucket in one form.
type chunk struct {
	form form
	// resent says that it is for clients that hold every member, and give no versions.
	resent       bool
	before, main part
}

// chunk returns all of a bucket as one client is given it.
func (t *table) chunk(b *bucket, typ Type, f form, local bool) part {
	if local {
		return b.encode(typ, f, true)
	}
	if b.members[0].traits.Node != "" {
		f = f.view() // only services use features, and they have no node
	}
	return t.shared(b, f, false, func() (before, main part) { return part{}, b.encode(typ, f, false) }).main
}

// resent returns the Addresses that have no node, in a safe order for a client that holds them
// all and gives no versions. That order depends on the past of services, which changes only
// when the bucket does.
func (t *table) resent(b *bucket, f form) chunk {
	return t.shared(b, f, true, func() (before, main part) {
		edits := make([]edit, len(b.members))
		for i, r := range b.members {
			edits[i] = edit{name: r.name, prev: t.past.unversioned(r.name), next: r}
		}
		p := order(edits, Address, f)
		return encode(p.before, Address, f, ""), encode(p.main, Address, f, "")
	})
}

func (t *table) shared(b *bucket, f form, resent bool, build func() (before, main part)) chunk {
	t.chunkMu.Lock()
	defer t.chunkMu.Unlock()
	t.hasChunks, t.chunksUsed = true, true
	for _, c := range b.chunks {
		if c.form == f && c.resent == resent {
			return c
		}
	}
	c := chunk{form: f, resent: resent}
	c.before, c.main = build()
	b.chunks = append(b.chunks, c)
	return c
}

func (b *bucket) encode(typ Type, f form, local bool) part {
	size := 0
	for _, r := range b.members {
		size += edit{name: r.name, next: r}.size(typ, f, local)
	}
	members := slices.Clone(b.members)
	slices.SortFunc(members, func(a, b *Resource) int { return cmp.Compare(a.name, b.name) })
	p := part{data: make([]byte, 0, size)}
	for _, r := range members {
		p.add(edit{name: r.name, next: r}, typ, f, local)
	}
	return p
}

// Trim drops the shared first state of each type for which none has been asked since the last
// call. It is as large as the resources themselves.
func (c *Cache) Trim() {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, t := range c.tables {
		t.chunkMu.Lock()
		if t.hasChunks && !t.chunksUsed {
			for _, b := range t.byNode {
				b.chunks = nil
			}
		}
		t.hasChunks, t.chunksUsed = t.chunksUsed, false
		t.chunkMu.Unlock()
	}
}
