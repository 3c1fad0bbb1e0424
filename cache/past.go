package cache

import (
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// maxFormerServices bounds the names whose former slots are remembered.
	maxFormerServices = 1 << 14
	// maxFormer bounds the slots, or the policies, that are remembered for one name.
	maxFormer = 256
)

// A former remembers what Addresses had in their earlier versions, for resuming
// clients whose own word is not enough. The cache's lock guards it.
type former struct {
	// slots are those that each Exclusive resource has given up, if only by its removal.
	slots *simplelru.LRU[string, []string]
	// needs are the policies that each current Address has stopped naming while on its node.
	needs map[string][]string
}

func newFormer() former {
	slots, _ := simplelru.NewLRU[string, []string](maxFormerServices, nil) // fails only for a size of 0
	return former{slots, map[string][]string{}}
}

// note follows the replacement of an Address by next, which may be nil.
func (h former) note(prev, next *Resource) {
	switch {
	case prev.traits.Exclusive:
		old, _ := h.slots.Peek(prev.name)
		if slots, grew := withDropped(old, prev.slots(0), next.slots(0)); grew {
			h.slots.Add(prev.name, slots)
		}
	case !next.isOn(prev.traits.Node):
		delete(h.needs, prev.name)
	default:
		if needs, grew := withDropped(h.needs[prev.name], prev.traits.Needs, next.traits.Needs); grew {
			h.needs[prev.name] = needs
		}
	}
}

// withDropped returns a list of the keys in old, and those in before that after lacks.
func withDropped(old, before, after []string) (keys []string, grew bool) {
	if slices.Equal(before, after) {
		return old, false
	}
	var known keySet
	for _, key := range slices.Concat(old, after) {
		known.add(key)
	}
	keys = slices.Clip(old)
	for _, key := range before {
		if !known.has(key) {
			keys, grew = append(keys, key), true
		}
	}
	return keys[max(0, len(keys)-maxFormer):], grew
}

// unversioned stands for what a client holds under a name for which it gives no version.
func (h former) unversioned(name string) *Resource {
	slots, ok := h.slots.Peek(name)
	if !ok {
		return unversioned
	}
	return &Resource{traits: &Traits{Exclusive: true, Aliases: slots}, reduced: &encoding{}, unversioned: true}
}

// neededBy returns the policies that some Addresses have stopped naming.
func (h former) neededBy(addresses []*Resource) (names keySet) {
	for _, r := range addresses {
		for _, name := range h.needs[r.name] {
			names.add(name)
		}
	}
	return names
}
