package fact

import (
	"hash/maphash"
	"sync/atomic"
)

// maxShared is the longest name of a Kubernetes object.
const maxShared = 253

var (
	sharedSeed  = maphash.MakeSeed()
	sharedNames [1 << 13]atomic.Pointer[string]
)

// Shared returns a name, in the memory of an equal one if that was seen lately. It is for
// names that many pods repeat. Package unique would forget them at each garbage collection.
func Shared(name string) string {
	slot := &sharedNames[maphash.String(sharedSeed, name)%uint64(len(sharedNames))]
	if known := slot.Load(); known != nil && *known == name {
		return *known
	}
	if len(name) <= maxShared {
		slot.Store(new(name))
	}
	return name
}
