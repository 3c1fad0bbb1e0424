package capture

import (
	"errors"
	"fmt"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

const (
	podTable = "ambit"
	// maxRules bounds a pod's table, which has a rule for each listed port or range.
	maxRules = 10000
)

// A Netns is a network namespace whose rules can be read and written.
type Netns struct{ *sandbox.Netns }

// A plan is all that one pod's namespace should hold.
type plan struct {
	table   table
	routing routing
}

// plans bounds those in memory, since one of maxRules takes megabytes.
var plans = make(chan struct{}, 4)

// withPlan calls f with the plan for r, if that is valid.
func (ns Netns) withPlan(r *ambitv1.Enrollment, f func(plan) error) error {
	plans <- struct{}{}
	defer func() { <-plans }()
	p, err := planFor(ns.Netns, r)
	if err != nil {
		return err
	}
	return f(p)
}

// listedRules counts, without building them, the rules that r's lists call for at the least.
func listedRules(r *ambitv1.Enrollment) int {
	s := r.GetSidecar()
	ranges, inbound := len(s.GetIncludeOutboundIpRanges()), len(s.GetIncludeInboundPorts())
	if s.GetIncludeAllOutboundIpRanges() {
		ranges = 1
	}
	if s.GetIncludeAllInboundPorts() {
		inbound = len(s.GetExcludeInboundPorts())
	}
	return len(r.GetAmbient().GetRerouteVirtualInterfaces()) +
		len(s.GetRerouteVirtualInterfaces())*(ranges+1) + ranges + inbound + 4*len(s.GetExcludeInterfaces()) +
		len(s.GetExcludeOutboundIpRanges()) + len(s.GetIncludeOutboundPorts()) + 2*len(s.GetExcludeOutboundPorts())
}

func planFor(ns *sandbox.Netns, r *ambitv1.Enrollment) (plan, error) {
	var p plan
	var err error
	listed := listedRules(r)
	switch {
	case listed > maxRules:
	case r.GetAmbient() != nil:
		p = ambientPlan(r.GetAmbient())
	case r.GetSidecar() != nil:
		p, err = sidecarPlan(ns, r.GetSidecar())
	default:
		err = errors.New("the pod has neither ambient nor sidecar options")
	}
	rules := 0
	for _, c := range p.table.chains {
		rules += len(c.rules)
	}
	if rules = max(rules, listed); rules > maxRules {
		err = fmt.Errorf("the pod's lists of ports, ranges and interfaces need at least %d rules, and the limit is %d", rules, maxRules)
	}
	return p, err
}

// Apply captures the namespace's traffic as r's redirect says, whatever was applied before.
// The rules of both IP families change in one transaction, and open connections
// go on as they were. Invalid options change nothing. A sidecar's namespace must
// have its addresses already, because they decide whether IPv6 is captured.
func (ns Netns) Apply(r *ambitv1.Enrollment) error { return ns.withPlan(r, ns.apply) }

func (ns Netns) apply(p plan) error {
	return inside(ns.Netns, "apply capture", func(k *kernel) error {
		found, err := k.readTable(podTable)
		if err != nil {
			return err
		}
		// Routes come before the rules that need them, and leave after.
		if err := k.applyFixes(func() ([]fix, error) { return k.missingRouting(p.routing) }); err != nil {
			return err
		}
		if p.table.drift(found) != "" {
			if err := k.writeTable(p.table, found); err != nil {
				return err
			}
		}
		return k.applyFixes(func() ([]fix, error) { return k.extraRouting(p.routing) })
	})
}

// Check describes the first difference between the namespace and what Apply would
// make of r, or returns "" if there is none. It changes nothing.
func (ns Netns) Check(r *ambitv1.Enrollment) (drift string, err error) {
	drift, _, err = ns.check(r)
	return drift, err
}

// check also reports whether its answer lasts until a [watch] sees a change.
func (ns Netns) check(r *ambitv1.Enrollment) (drift string, lasting bool, err error) {
	err = ns.withPlan(r, func(p plan) (err error) {
		drift, lasting, err = ns.compare(p)
		return err
	})
	return drift, lasting, err
}

func (ns Netns) compare(p plan) (drift string, lasting bool, err error) {
	err = inside(ns.Netns, "check capture", func(k *kernel) error {
		found, err := k.readTable(podTable)
		if err != nil {
			return err
		}
		if drift = p.table.drift(found); drift != "" {
			return nil
		}
		fixes, err := k.missingRouting(p.routing)
		if err == nil && len(fixes) == 0 {
			fixes, err = k.extraRouting(p.routing)
		}
		if len(fixes) > 0 {
			drift = fixes[0].fault
		}
		lasting = !k.sparedRoutes
		return err
	})
	return drift, lasting, err
}

// Applied reports whether the namespace has our table, in whatever state. It
// finds a pod that left the mesh while the agent was down.
func (ns Netns) Applied() (applied bool, err error) {
	err = inside(ns.Netns, "look for capture", func(k *kernel) error {
		found, err := k.readTable(podTable)
		applied = found != nil
		return err
	})
	return applied, err
}

// Remove undoes Apply, and succeeds if nothing was applied. Istio's rules need the
// same routes as ours, so those stay while any of its rules do.
func (ns Netns) Remove() error {
	return inside(ns.Netns, "remove capture", func(k *kernel) error {
		if err := k.deleteTable(podTable); err != nil {
			return err
		}
		return k.applyFixes(func() ([]fix, error) { return k.extraRouting(routing{}) })
	})
}
