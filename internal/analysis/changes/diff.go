// Package changes describes how an object changed, and puts together what several replicas
// remember of it.
//
// It sees only facts, so a difference has no field that ambit does not act on.
package changes

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A difference has at most maxFields, and about maxText bytes of their values. One value has at most maxValue characters.
const maxFields, maxText, maxValue = 100, 16 << 10, 512

// Describe sets a change's type, fields and digest. Either fact may be nil.
func Describe(c *ambitv1.Change, before, after fact.Fact) {
	switch c.Type = ambitv1.Change_TYPE_CHANGED; {
	case before == nil:
		c.Type = ambitv1.Change_TYPE_CREATED
	case after == nil:
		c.Type = ambitv1.Change_TYPE_DELETED
	}
	was, is := treeOf(before), treeOf(after)
	c.Digest = is.digest()
	(&differ{change: c}).compare("", was, is)
}

// Digest returns that of a change to a version, which is nil for a deletion.
func Digest(after fact.Fact) uint64 { return treeOf(after).digest() }

// A tree is a value as it is shown. It has values, or named fields, or items. A nil one is absent.
type tree struct {
	name   string
	values []string
	// zero says that the one value goes without saying, unless it is changed to or from.
	zero   bool
	fields []*tree
	items  []*tree
}

func (t *tree) digest() uint64 {
	if t == nil {
		return 0
	}
	h := xxhash.New()
	fmt.Fprintf(h, "%q%q", t.name, t.values)
	for _, child := range slices.Concat(t.fields, t.items) {
		fmt.Fprint(h, " ", child.digest())
	}
	return h.Sum64()
}

type differ struct {
	change *ambitv1.Change
	text   int
}

func (d *differ) compare(path string, a, b *tree) {
	switch {
	case a == nil && b.zero || b == nil && a.zero:
		return
	case a == nil:
		a = &tree{}
	case b == nil:
		b = &tree{}
	}
	d.add(path, without(a.values, b.values), without(b.values, a.values))

	old := map[string]*tree{}
	for _, f := range a.fields {
		old[f.name] = f
	}
	for _, f := range b.fields {
		d.compare(below(path, f.name), old[f.name], f)
		delete(old, f.name)
	}
	for _, f := range a.fields {
		if old[f.name] != nil {
			d.compare(below(path, f.name), f, nil)
		}
	}

	// Items that only moved are no change. Of the others, the first that went is taken to have become the first that came.
	gone, come := unmatched(a.items, b.items), unmatched(b.items, a.items)
	for n := range max(len(gone), len(come)) {
		var was, is *tree
		var index int
		if n < len(gone) {
			was, index = a.items[gone[n]], gone[n]
		}
		if n < len(come) {
			is, index = b.items[come[n]], come[n]
		}
		d.compare(fmt.Sprintf("%s[%d]", path, index), was, is)
	}
}

func below(path, name string) string {
	if path == "" || strings.HasPrefix(name, "[") {
		return path + name
	}
	return path + "." + name
}

func (d *differ) add(path string, removed, added []string) {
	if len(removed)+len(added) == 0 {
		return
	} else if len(d.change.GetFields()) == maxFields || d.text > maxText {
		d.change.FieldsCut = true
		return
	}
	d.change.Fields = append(d.change.Fields, &ambitv1.Change_Field{Path: d.bounded([]string{path})[0], Removed: d.bounded(removed), Added: d.bounded(added)})
}

// bounded keeps at least the first value.
func (d *differ) bounded(values []string) (kept []string) {
	for i, value := range values {
		if i > 0 && d.text > maxText {
			d.change.FieldsCut = true
			break
		}
		if short := fmt.Sprintf("%.*s", maxValue, value); short != value {
			value, d.change.FieldsCut = short+"...", true
		}
		kept, d.text = append(kept, sanitize.UTF8(value)), d.text+len(value)+1
	}
	return kept
}

// without returns the values of a that b lacks.
func without(a, b []string) []string {
	if slices.Equal(a, b) {
		return nil
	}
	sorted := slices.Sorted(slices.Values(b))
	return slices.DeleteFunc(slices.Clone(a), func(value string) bool {
		_, found := slices.BinarySearch(sorted, value)
		return found
	})
}

// unmatched returns the indexes of the items of a that b has no equal of.
func unmatched(a, b []*tree) (indexes []int) {
	spare := map[uint64]int{}
	for _, item := range b {
		spare[item.digest()]++
	}
	for i, item := range a {
		digest := item.digest()
		if spare[digest]--; spare[digest] < 0 {
			indexes = append(indexes, i)
		}
	}
	return indexes
}
