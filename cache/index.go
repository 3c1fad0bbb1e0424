package cache

import "hash/maphash"

// A nameIndex finds the resources that a resuming client lists, by a hash of their names. One
// probe reads one cache line, where a map and the resource cost four, and a batch of probes
// waits for memory only once.
type nameIndex struct {
	// slots is an open-addressed table with linear probing. Its length is a power of two.
	slots []slot
	used  int
}

// A slot has what a resume needs of one resource.
type slot struct {
	// name is 0 for a free slot.
	name uint64
	// full and reduced are hashes of the two versions, and ifFull and ifReduced what a client
	// that lists them holds. ifFull is absent for a resource that uses a feature, whose current
	// version depends on the client.
	full, reduced     uint64
	id                int32
	ifFull, ifReduced heldState
}

// With a secret seed, nobody can choose two names with one hash.
var seed = maphash.MakeSeed()

func hashName(name []byte) uint64 { return maphash.Bytes(seed, name) | 1<<63 }

func hashVersion(version []byte) uint64 { return maphash.Bytes(seed, version) }

func (r *Resource) slot() slot {
	s := slot{name: maphash.String(seed, r.name) | 1<<63, id: r.id}
	if r.traits.Uses == 0 {
		full, reduced := r.version(&r.full), r.version(r.reduced)
		s.full, s.ifFull = hashVersion(full[:]), r.heldState(&r.full)
		s.reduced, s.ifReduced = hashVersion(reduced[:]), r.heldState(r.reduced)
	}
	return s
}

func newNameIndex() *nameIndex { return &nameIndex{slots: make([]slot, 64)} }

func (x *nameIndex) wrap(i uint64) uint64 { return i & uint64(len(x.slots)-1) }

// find returns the position of a name, or else of the free slot where it belongs.
func (x *nameIndex) find(name uint64) uint64 {
	i := x.wrap(name)
	for x.slots[i].name != name && x.slots[i].name != 0 {
		i = x.wrap(i + 1)
	}
	return i
}

// add takes a resource that is not in the index.
func (x *nameIndex) add(r *Resource) {
	if x.used++; x.used > len(x.slots)/4*3 {
		old := x.slots
		x.slots = make([]slot, 2*len(old))
		for _, s := range old {
			if s.name != 0 {
				x.slots[x.find(s.name)] = s
			}
		}
	}
	s := r.slot()
	x.slots[x.find(s.name)] = s
}

// remove takes a resource that is in the index. Later slots of the same run move up, so that
// no probe stops early at the gap.
func (x *nameIndex) remove(r *Resource) {
	gap := x.find(r.slot().name)
	for i := x.wrap(gap + 1); x.slots[i].name != 0; i = x.wrap(i + 1) {
		if x.wrap(i-x.slots[i].name) >= x.wrap(i-gap) {
			x.slots[gap], gap = x.slots[i], i
		}
	}
	x.slots[gap] = slot{}
	x.used--
}
