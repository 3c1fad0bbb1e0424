package preview

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/proto/istio/security"
)

// A judge decides connections before and after. Most are settled by the few policies that differ.
type judge struct {
	before, after side
	all           []*security.Authorization
	// quickCost is that of mayDiffer, and fullCost that of both verdicts.
	quickCost, fullCost int
}

// A side is an enforcement, decoded.
type side struct {
	policies []*security.Authorization
	bypassed bool
	// own are the policies that the other side lacks. If the two share an ALLOW, one that allows
	// nobody stands for it.
	own []*security.Authorization
}

func newJudge(before, after enforcement) *judge {
	j := &judge{before: side{policies: before.policies.decoded(), bypassed: before.bypassed}, after: side{policies: after.policies.decoded(), bypassed: after.bypassed}}
	const inBefore, inAfter = 1, 2
	in := map[*security.Authorization]int{}
	for i, p := range slices.Concat(j.before.policies, j.after.policies) {
		if in[p] == 0 {
			j.all = append(j.all, p)
		}
		if i < len(j.before.policies) {
			in[p] |= inBefore
		} else {
			in[p] |= inAfter
		}
	}
	shareAllow := false
	for _, p := range j.all {
		switch in[p] {
		case inBefore:
			j.before.own = append(j.before.own, p)
		case inAfter:
			j.after.own = append(j.after.own, p)
		default:
			shareAllow = shareAllow || p.GetAction() == security.Action_ALLOW && !p.GetDryRun()
		}
	}
	if nobody := (&security.Authorization{}); shareAllow {
		j.before.own, j.after.own = append(j.before.own, nobody), append(j.after.own, nobody)
	}
	j.quickCost, j.fullCost = costOf(j.before.own, j.after.own), costOf(j.before.policies, j.after.policies)
	return j
}

// costOf returns the work of judging one connection by some lists of policies.
func costOf(lists ...[]*security.Authorization) int {
	cost := 4
	for _, policies := range lists {
		cost += len(policies)
	}
	for m := range matchesOf(lists...) {
		cost += 3 + proto.Size(m)/16
	}
	return cost
}

// mayDiffer is false if the verdicts are the same whatever the shared policies say.
func (j *judge) mayDiffer(who caller, c access.Connection) bool {
	if who.before != who.after || j.before.bypassed != j.after.bypassed {
		return true
	}
	c.From = who.before
	was, is := access.Decide(j.before.own, c), access.Decide(j.after.own, c)
	return was.Allowed != is.Allowed || !was.Allowed && (was.Policy == nil) != (is.Policy == nil)
}

func (s *side) allows(from access.Identity, c access.Connection) bool {
	c.From = from
	return s.bypassed && from == (access.Identity{}) || access.Decide(s.policies, c).Allowed
}
