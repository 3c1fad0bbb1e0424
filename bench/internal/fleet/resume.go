package fleet

import (
	"math/rand/v2"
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

// entries has each variant's item of initial_resource_versions, encoded. They lie
// side by side, because a request visits them in no order. It is only appended to.
type entries struct {
	data []byte
	// ends is by variantID. The first is zero.
	ends []int
}

func (e *entries) add(name, version string) {
	pair := appendField(nil, 1, name)
	if version != "" { // ztunnel's encoder leaves an empty value out
		pair = appendField(pair, 2, version)
	}
	e.data = appendField(e.data, requestVersions, pair)
	e.ends = append(e.ends, len(e.data))
}

func (e *entries) of(v variantID) []byte { return e.data[e.ends[v-1]:e.ends[v]] }

// A resume is the initial_resource_versions of one request that are yet to be sent.
type resume struct {
	entries entries
	held    []variantID
}

func (r *resume) size() (bytes int) {
	for _, v := range r.held {
		bytes += len(r.entries.of(v))
	}
	return bytes
}

// fill appends entries to b until it has at least size bytes, or none is left. It
// takes them at random: ztunnel's come from a hash table with a seed of its own.
func (r *resume) fill(b []byte, size int, random *rand.PCG) []byte {
	for len(r.held) > 0 && len(b) < size {
		i := (random.Uint64() >> 32) * uint64(len(r.held)) >> 32
		b = append(b, r.entries.of(r.held[i])...)
		r.held[i], r.held = r.held[0], r.held[1:]
	}
	return b
}
