package cache

import (
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// maxPastNames bounds the services, and the policies, whose past is remembered.
	maxPastNames = 1 << 14
	// maxPastKeys bounds the VIPs, or the policies, that are remembered for one name.
	maxPastKeys = 256
)

// past remembers parts of earlier versions of a table's resources, for resuming clients that
// give no versions or cannot be trusted. The cache's lock guards it.
type past struct {
	// vips are those that each service has given up, by an edit or by its removal.
	vips *simplelru.LRU[string, []string]
	// needs are the policies that each current Address has stopped naming while on its node.
	needs map[string][]string
	// wasScopeWide has the policies that have changed since the first commit, and
	// whether any of their versions was ScopeWide.
	wasScopeWide *simplelru.LRU[string, bool]
}

func newPast() past {
	vips, _ := simplelru.NewLRU[string, []string](maxPastNames, nil) // fails only for a size of 0
	wasScopeWide, _ := simplelru.NewLRU[string, bool](maxPastNames, nil)
	return past{vips, map[string][]string{}, wasScopeWide}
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

// notePolicy follows an edit to an Authorization.
func (h past) notePolicy(e edit) {
	was, _ := h.wasScopeWide.Peek(e.name)
	h.wasScopeWide.Add(e.name, was || e.prev != nil && e.prev.traits.ScopeWide || e.next != nil && e.next.traits.ScopeWide)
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
//
// A selector policy must follow the workloads if the client's copy is scope-wide, and
// otherwise precede them. Of one that this cache has not seen change, the client can lack only
// a change from before the cache began, and the first is assumed.
func (h past) unversioned(name string) *Resource {
	if was, changed := h.wasScopeWide.Peek(name); changed && !was {
		return stale
	}
	vips, ok := h.vips.Peek(name)
	if !ok {
		return unversioned
	}
	return staleResource(Traits{IsService: true, Aliases: vips, unversioned: true})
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
