package preview

import (
	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/proto/istio/security"
)

// A shortcut settles most connections by the few policies in which two sets differ.
type shortcut struct {
	// before and after are the policies that the other set lacks. If the two share an ALLOW, one
	// that allows nobody stands for it.
	before, after []*security.Authorization
	cost          int
}

func newShortcut(before, after reach.PolicySet) *shortcut {
	const inBefore, inAfter = 1, 2
	in := map[*security.Authorization]int{}
	for _, p := range before.Policies() {
		in[p] |= inBefore
	}
	for _, p := range after.Policies() {
		in[p] |= inAfter
	}
	s, shareAllow := &shortcut{}, false
	for p, where := range in {
		switch where {
		case inBefore:
			s.before = append(s.before, p)
		case inAfter:
			s.after = append(s.after, p)
		default:
			shareAllow = shareAllow || p.GetAction() == security.Action_ALLOW && !p.GetDryRun()
		}
	}
	if nobody := (&security.Authorization{}); shareAllow {
		s.before, s.after = append(s.before, nobody), append(s.after, nobody)
	}
	s.cost = reach.Cost(s.before...) + reach.Cost(s.after...)
	return s
}

// mayDiffer is false if the verdicts are the same whatever the shared policies say.
func (s *shortcut) mayDiffer(c access.Connection) bool {
	was, is := access.Decide(s.before, c), access.Decide(s.after, c)
	return was.Allowed != is.Allowed || !was.Allowed && (was.Policy == nil) != (is.Policy == nil)
}

// A judge compares a caller's share of a target before and after.
type judge struct {
	work      *reach.Work
	shortcuts map[[2]reach.PolicySet]*shortcut
}

// compare returns a positive number for a gain, and a negative one for a loss.
func (j *judge) compare(who caller, before, after route, made access.Connection) int {
	was, is := made, made
	was.From, is.From = who.before.identity, who.after.identity
	if was == is && before.key == after.key {
		return 0
	}
	if a, simple := before.only(); simple {
		if b, simple := after.only(); simple && a.connection(was) == b.connection(is) {
			key := [2]reach.PolicySet{a.policies, b.policies}
			if j.shortcuts[key] == nil {
				j.shortcuts[key] = newShortcut(a.policies, b.policies)
			}
			if s := j.shortcuts[key]; !j.work.Add(s.cost) || !s.mayDiffer(a.connection(was)) {
				return 0
			}
		}
	}
	return int(after.share(is, j.work)) - int(before.share(was, j.work))
}
