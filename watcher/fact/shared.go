package fact

import (
	"hash/maphash"
	"reflect"
	"sync"
	"sync/atomic"
	"weak"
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

// sharedTemplates has a template for each hash, while some pod uses it.
var sharedTemplates struct {
	sync.Mutex
	slots [1 << 15]weak.Pointer[PodTemplate]
}

// shared returns an equal template that is in use, or else t.
func (t *PodTemplate) shared() *PodTemplate {
	type identity struct {
		namespace, workload string
		labels, annotations Labels
	}
	hash := maphash.Comparable(sharedSeed, identity{t.Namespace, t.WorkloadName, t.Labels, t.Annotations})
	sharedTemplates.Lock()
	defer sharedTemplates.Unlock()
	slot := &sharedTemplates.slots[hash%uint64(len(sharedTemplates.slots))]
	if known := slot.Value(); reflect.DeepEqual(known, t) {
		return known
	}
	*slot = weak.Make(t)
	return t
}
