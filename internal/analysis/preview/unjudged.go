package preview

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/internal/base/union"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// envoysOf returns the waypoints on the ways to a target, and the policies that Envoys enforce there.
func envoysOf(v *view) (waypoints map[string]bool, policies map[fact.Key]bool) {
	for _, ways := range v {
		for _, way := range ways {
			if way.Via != nil && len(way.Hops) > 0 {
				include(&waypoints, way.Via.Path())
			}
			for _, h := range way.Hops {
				for _, key := range h.Envoy {
					include(&policies, key)
				}
			}
		}
	}
	return waypoints, policies
}

func include[K comparable](set *map[K]bool, k K) {
	if *set == nil {
		*set = map[K]bool{}
	}
	(*set)[k] = true
}

// noteUnjudged notes how access to a target may change beyond what ztunnel decides. g is its group, or nil.
func (c *comparison) noteUnjudged(title string, before, after *view, g *group) {
	note := func(format string, args ...any) { c.unjudged[title+": "+fmt.Sprintf(format, args...)] = true }
	if after[reach.Ztunnel] == nil {
		return
	}
	wasVia, wasEnforced := envoysOf(before)
	isVia, isEnforced := envoysOf(after)
	for waypoint := range union.Keys(wasVia, isVia) {
		if !wasVia[waypoint] {
			note("the waypoint %s would be on its path. The waypoint's own rules are not judged.", waypoint)
		} else if !isVia[waypoint] {
			note("the waypoint %s would leave its path, and the waypoint's own rules with it.", waypoint)
		}
	}
	var begins, ends, changes []string
	for key := range union.Keys(wasEnforced, isEnforced) {
		switch {
		case !wasEnforced[key]:
			begins = append(begins, key.String())
		case !isEnforced[key]:
			ends = append(ends, key.String())
		case !fact.Equal(c.before.Written(key), c.after.Written(key)):
			changes = append(changes, key.String())
		}
	}
	for format, keys := range map[string][]string{
		"an Envoy would enforce %s.": begins, "no Envoy would enforce %s any longer.": ends, "an Envoy enforces %s, which would change.": changes,
	} {
		if slices.Sort(keys); len(keys) > 3 {
			note(format, fmt.Sprintf("%s and %d more", strings.Join(keys[:3], ", "), len(keys)-3))
		} else if len(keys) > 0 {
			note(format, strings.Join(keys, ", "))
		}
	}
	if len(isEnforced) > 0 && c.callers.someMove() {
		c.unjudged["Some callers would change their identity or their proxy. What Envoys make of that is not judged."] = true
	}
	for i := 0; g != nil && i < len(g.entries); i++ {
		if slices.ContainsFunc(g.entries[i].after.checks(), func(k check) bool { return slices.ContainsFunc([]netip.Addr{k.ip, k.source}, declared.MadeUp) }) {
			note("its policies match by address, and its pods or its waypoint have none yet.")
		}
	}
}
