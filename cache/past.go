package cache

import (
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// maxPastServices bounds the names whose former VIPs are remembered.
	maxPastServices = 1 << 14
	// maxPastKeys bounds the VIPs, or the policies, that are remembered for one name.
	maxPastKeys = 256
)

// past remembers parts of earlier versions of Addresses, for resuming clients that give no
// versions or cannot be trusted. The cache's lock guards it.
type past struct {
	// vips are those that each service has given up, by an edit or by its removal.
	vips *simplelru.LRU[string, []string]
	// needs are the policies that each current Address has stopped naming while on its node.
	needs map[string][]string
}

func newPast() past {
	vips, _ := simplelru.NewLRU[string, []string](maxPastServices, nil) // fails only for a size of 0
	return past{vips, map[string][]string{}}
}

// note follows the replacement of an Address by next, which may be nil.
func (h past) note(prev, next *Resource) {
	switch {
	case prev.traits.IsService:
		old, _ := h.vips.Peek(prev.name)
		if vips, grew := withDropped(old, prev.vips(0), next.vips(0)); grew {
			h.vips.Add(prev.name, vips)
		}
	case !next.isOn(prev.traits.Node):
		delete(h.needs, prev.name)
	default:
		if needs, grew := withDropped(h.needs[prev.name], prev.traits.Policies, next.traits.Policies); grew {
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
	return keys[max(0, len(keys)-maxPastKeys):], grew
}

// unversioned stands for what a client holds under a name for which it gives no version.
func (h past) unversioned(name string) *Resource {
	vips, ok := h.vips.Peek(name)
	if !ok {
		return unversioned
	}
	return &Resource{traits: &Traits{IsService: true, Aliases: vips}, reduced: &encoding{}, unversioned: true}
}

// neededBy returns the policies that some Addresses have stopped naming.
func (h past) neededBy(addresses []*Resource) (names keySet) {
	for _, r := range addresses {
		for _, name := range h.needs[r.name] {
			names.add(name)
		}
	}
	return names
}
