package pushgen

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// uses returns the feature that keeps older proxies from taking the offer as it is.
// One that lacks Passthrough lacks Ranges too.
func (o *offer) uses() cache.Features {
	switch {
	case o.entry != nil && slices.ContainsFunc(o.entry.Addresses, func(p netip.Prefix) bool { return !p.IsSingleIP() }):
		return cache.Ranges
	case o.balancing.GetMode() == workload.LoadBalancing_PASSTHROUGH:
		return cache.Passthrough
	default:
		return 0
	}
}

// FindingsFor returns what proxies of a release are not given or do not enforce,
// sorted by object.
func (g *Generator) FindingsFor(release ztunnel.Release) (list []fact.Finding) {
	if release < ztunnel.Oldest {
		list = append(list, fact.Finding{
			Code: ztunnel.CodeUnsupported, Object: "ztunnel " + release.String(),
			Effect: fmt.Sprintf("It is served as %s, the oldest release that ambit supports, and may reject or misread what it is sent.", ztunnel.Oldest),
			Fix:    "Upgrade ztunnel.",
		})
	}
	for owner := range g.needNewerProxy {
		list = append(list, g.offers[owner].findingsFor(release)...)
	}
	slices.SortFunc(list, compareFindings)
	return list
}

func (o *offer) findingsFor(release ztunnel.Release) (list []fact.Finding) {
	report := func(since ztunnel.Release, effect, otherFix string) {
		if release < since {
			list = append(list, fact.Finding{
				Code: ztunnel.CodeNeedsNewer, Object: o.owner.key.String(),
				Effect: fmt.Sprintf("ztunnel before %s %s.", since, effect),
				Fix:    fmt.Sprintf("Upgrade ztunnel to %s, or %s.", since, otherFix),
			})
		}
	}
	if o.uses() == cache.Ranges {
		report(ztunnel.Ranges, "would take a range for its first address, so it is not given this entry, "+
			"and its traffic to these addresses passes through no waypoint", "list single addresses")
	}
	if o.confined {
		report(ztunnel.Visibility, "ignores serviceEntryVisibility, so pods of every namespace on its node can use this entry",
			"keep other namespaces out with a waypoint and an AuthorizationPolicy")
	}
	if len(o.waypoints.weighted) > 0 {
		report(ztunnel.Canaries, "uses the primary waypoint alone, so the canary gets none of its traffic", "remove the canary")
	}
	return list
}
