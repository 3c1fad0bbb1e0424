package preview

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	"github.com/ambit-mesh/ambit/internal/base/union"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher"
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

// AddUnjudged puts some sentences before those that an answer has on what is not judged.
func AddUnjudged(out *ambitv1.PreviewResponse, sentences []string) {
	var names []string
	for _, text := range slices.Compact(slices.Sorted(slices.Values(sentences))) {
		names = append(names, sanitize.UTF8(fmt.Sprintf("%.1000s", text)))
	}
	total := out.GetUnjudged().GetTotal() + uint32(len(names))
	names = append(names, out.GetUnjudged().GetNames()...)
	out.Unjudged = &ambitv1.Names{Names: names[:min(len(names), maxNames)], Total: total}
}

// undefinedNamespace words a Namespace that only one of two trees defines, so that the other guesses at it.
func undefinedNamespace(base *declared.Mesh, key fact.Key, outcome string) []string {
	switch {
	case key.Kind == fact.KindNamespace && outcome == deleted:
		return []string{key.String() + " would no longer be defined. If it is deleted, all that it holds goes with it, and all access to and from that."}
	case key.Kind == fact.KindNamespace && outcome == created && base.Fact(key) != nil:
		return []string{key.String() + " was in use and not defined, so the labels that it had are a guess."}
	}
	return nil
}

// leftToScaler words a workload with no replicas that is taken to run all the same.
func leftToScaler(head *declared.Mesh, d watcher.Document) []string {
	if scaler := head.Scaler(d.Key); scaler != nil && d.Workload != nil && d.Workload.Replicas == 0 {
		return []string{fmt.Sprintf("%s would have 0 replicas. Whether its %s scales it up is not judged.", d.Key, scaler.Key.Kind)}
	}
	return nil
}

// changedAliases words the Services of the type ExternalName that would lead elsewhere, or nowhere.
func changedAliases(base, head *declared.Mesh) (sentences []string) {
	after := head.Aliases()
	for key, host := range base.Aliases() {
		if after[key] != host {
			sentences = append(sentences, fmt.Sprintf("%s would no longer be an alias of %s. Calls by its name are not judged.", key, host))
		}
	}
	return sentences
}
