package fleet

import (
	"iter"
	"math/bits"
	"math/rand/v2"

	"github.com/ambit-mesh/ambit/cache"
)

// A Release is the ISTIO_VERSION that proxies announce. It decides how they resume.
type Release string

// The releases that a fleet can connect as.
const (
	// WithVersions returns with the name and version of each resource that it holds.
	WithVersions Release = "1.31.0"
	// NamesOnly returns with each name and an empty version, as ztunnel does up to 1.30.
	NamesOnly Release = "1.30.3"
)

// An entryTable has each variant's item of initial_resource_versions, encoded. They are in
// a random order, as they come from ztunnel's hash table, and side by side, so that
// a client copies long runs of them. It never changes.
type entryTable struct {
	data []byte
	// starts has where each entry starts, and then where the last ends.
	starts []int
	// places is by variantID.
	places []entryPlace
}

type entryPlace struct {
	index int32
	typ   cache.Type
}

func newEntryTable(variants []variant, release Release) *entryTable {
	t := &entryTable{starts: []int{0}, places: make([]entryPlace, len(variants))}
	var pair []byte
	for i, v := range rand.New(rand.NewPCG(0, 0)).Perm(len(variants)) {
		// ztunnel's encoder leaves an empty value out.
		if pair = appendField(pair[:0], 1, variants[v].name); release != NamesOnly && variants[v].version != "" {
			pair = appendField(pair, 2, variants[v].version)
		}
		t.data = appendField(t.data, requestVersions, pair)
		t.starts, t.places[v] = append(t.starts, len(t.data)), entryPlace{int32(i), variants[v].typ}
	}
	return t
}

// entries returns a table that has the variants up to newest.
func (c *catalog) entries(release Release, newest variantID) *entryTable {
	c.tablesMu.Lock()
	defer c.tablesMu.Unlock()
	if t := c.tables[release]; t == nil || int(newest) >= len(t.places) {
		c.tables[release] = newEntryTable(c.all(), release)
	}
	return c.tables[release]
}

// resumes returns, by type, the initial_resource_versions of a client as pieces of
// the table. Each client starts at another piece.
func (c *catalog) resumes(held *holdings, release Release, random *rand.Rand) (byType [cache.Workload + 1][][]byte) {
	var newest variantID
	for _, v := range held.all {
		newest = max(newest, v)
	}
	if newest == 0 {
		return byType
	}
	t := c.entries(release, newest)
	var marks [len(byType)][]uint64
	for _, v := range held.all {
		place := t.places[v]
		if marks[place.typ] == nil {
			marks[place.typ] = make([]uint64, len(t.places)/64+1)
		}
		marks[place.typ][place.index/64] |= 1 << (place.index % 64)
	}
	for typ, words := range marks {
		for first, end := range runs(words, random.IntN(max(1, len(words)))) {
			byType[typ] = append(byType[typ], t.data[t.starts[first]:t.starts[end]])
		}
	}
	return byType
}

// runs yields the ranges of set bits within each word, going round from one of them.
func runs(words []uint64, from int) iter.Seq2[int, int] {
	return func(yield func(first, end int) bool) {
		for i := range words {
			i = (from + i) % len(words)
			for word, at := words[i], 64*i; word != 0; {
				gap := bits.TrailingZeros64(word)
				length := bits.TrailingZeros64(^(word >> gap))
				if !yield(at+gap, at+gap+length) {
					return
				}
				word, at = word>>(gap+length), at+gap+length
			}
		}
	}
}
