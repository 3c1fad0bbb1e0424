package kube

import (
	"hash/maphash"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A position is how far one kind's facts have come in the cluster's history. Its
// lock is held while they are changed, so the two always agree.
type position struct {
	mu sync.Mutex
	// path is where the kind was last found, and "" while it has no CRD.
	path string
	// valid is false from a break in the watch until the next list.
	valid bool
	// version is the resource version up to which every change has been stored.
	version uint64
	// floor is the version of a list that the facts were found equal to. A watch that
	// is late may still deliver events up to it, which would take them back.
	floor uint64
	// objects maps the hash of each name to that of its name and version. digest is their sum.
	objects map[uint64]uint64
	digest  uint64
	// moved is when the kind last had an event or a bookmark, or was listed.
	moved time.Time
}

var seed = maphash.MakeSeed()

// hashesOf returns hashes of an object's name, and of its name and resource version.
func hashesOf(o metav1.Object) (name, hash uint64) {
	name = maphash.Comparable(seed, [2]string{o.GetNamespace(), o.GetName()})
	return name, maphash.Comparable(seed, [2]uint64{name, parseVersion(o.GetResourceVersion())})
}

// parseVersion returns 0 for a resource version that is not a number.
func parseVersion(text string) uint64 {
	version, _ := strconv.ParseUint(text, 10, 64)
	return version
}

func (p *position) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

// replace records a list, which store puts in place.
func (p *position) replace(objects []*entry, version string, store func()) {
	hashes, digest := make(map[uint64]uint64, len(objects)), uint64(0)
	for _, o := range objects {
		name, hash := hashesOf(o)
		hashes[name], digest = hash, digest+hash
	}
	p.locked(func() {
		store()
		p.valid, p.version, p.floor = true, parseVersion(version), 0
		p.objects, p.digest, p.moved = hashes, digest, time.Now()
	})
}

// apply records an event and calls store, unless the facts are past it already.
func (p *position) apply(o metav1.Object, deleted bool, store func()) {
	version := parseVersion(o.GetResourceVersion())
	name, hash := hashesOf(o)
	p.mu.Lock()
	defer p.mu.Unlock()
	if version != 0 && version <= p.floor {
		return
	}
	store()
	if p.digest -= p.objects[name]; deleted {
		delete(p.objects, name)
	} else {
		p.objects[name], p.digest = hash, p.digest+hash
	}
	p.version, p.moved = max(p.version, version), time.Now()
}

func (p *position) bookmark(version string) {
	p.locked(func() {
		if v := parseVersion(version); v > p.version {
			p.version, p.moved = v, time.Now()
		}
	})
}

func (p *position) invalidate() { p.locked(func() { p.valid = false }) }

// reached reports whether every change up to a version has been stored.
func (p *position) reached(version uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.valid && p.version >= version
}

// advanceTo moves to the version of a list, if that has exactly the stored objects.
func (p *position) advanceTo(version, digest uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.valid || p.digest != digest {
		return false
	}
	p.version, p.floor, p.moved = max(p.version, version), max(p.floor, version), time.Now()
	return true
}

// A snapshot is a copy of a position's fields, with the number of its objects.
type snapshot struct {
	path    string
	valid   bool
	version uint64
	objects int
	moved   time.Time
}

func (p *position) snapshot() snapshot {
	p.mu.Lock()
	defer p.mu.Unlock()
	return snapshot{p.path, p.valid, p.version, len(p.objects), p.moved}
}
