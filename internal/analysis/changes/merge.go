package changes

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

const (
	// DefaultLimit is how many changes a request with no limit gets.
	DefaultLimit = 50
	// MaxLimit is the most that one can ask for.
	MaxLimit = 1000
	// MaxNames bounds each list of nodes in a rollout.
	MaxNames = 100
	// sameWithin is how far apart two replicas may have seen one change.
	sameWithin = 5 * time.Minute
	// skew is how far apart they usually have, at most.
	skew = 2 * time.Second
)

// An identity is what replicas agree on about a change. Their revisions and times differ.
type identity struct {
	object
	digest uint64
}

type object struct{ kind, namespace, name string }

func objectOf(c *ambitv1.Change) object {
	o := c.GetObject()
	return object{o.GetKind(), o.GetNamespace(), o.GetName()}
}

func timeOf(c *ambitv1.Change) time.Time { return c.GetTime().AsTime() }

// An index finds the change that another replica's is a copy of.
type index map[identity][]*ambitv1.Change

func (x index) add(c *ambitv1.Change) {
	id := identity{objectOf(c), c.GetDigest()}
	x[id] = append(x[id], c)
}

// nearest returns the eligible change to the same version that is nearest in time, or nil.
func (x index) nearest(c *ambitv1.Change, eligible func(*ambitv1.Change) bool) (best *ambitv1.Change) {
	within := sameWithin
	for _, other := range x[identity{objectOf(c), c.GetDigest()}] {
		if apart := timeOf(other).Sub(timeOf(c)).Abs(); apart < within && eligible(other) {
			best, within = other, apart
		}
	}
	return best
}

// Merge joins the answers of replicas to one request, and may change them. A replica can fold
// quick changes to an object into one, so the difference is that of the replica that saw most.
func Merge(req *ambitv1.ChangesRequest, answers []status.Answer[*ambitv1.ChangesResponse]) *ambitv1.ChangesResponse {
	out, known := &ambitv1.ChangesResponse{}, index{}
	answers = slices.Clone(answers)
	slices.SortStableFunc(answers, func(a, b status.Answer[*ambitv1.ChangesResponse]) int {
		return cmp.Compare(b.Value.GetTotal(), a.Value.GetTotal())
	})
	for _, a := range answers {
		out.Total, out.Routine = max(out.GetTotal(), a.Value.GetTotal()), max(out.GetRoutine(), a.Value.GetRoutine())
		out.HistorySince, out.RoutineSince = earlier(out.GetHistorySince(), a.Value.GetHistorySince()), earlier(out.GetRoutineSince(), a.Value.GetRoutineSince())
	}
	for _, a := range answers {
		for _, c := range a.Value.GetChanges() {
			if same := known.nearest(c, func(other *ambitv1.Change) bool { return !slices.Contains(other.GetReplicas(), a.Replica) }); same != nil {
				join(same, c)
				same.Replicas = append(same.Replicas, a.Replica)
			} else {
				c.Replicas, out.Changes = []string{a.Replica}, append(out.Changes, c)
				known.add(c)
			}
		}
	}
	for _, a := range answers {
		noteUnseen(req, out.GetChanges(), a)
	}
	slices.SortStableFunc(out.Changes, func(a, b *ambitv1.Change) int { return timeOf(b).Compare(timeOf(a)) })
	out.Total = max(out.GetTotal(), uint32(len(out.GetChanges())))
	out.Changes = out.GetChanges()[:min(len(out.GetChanges()), LimitOf(req))]
	for _, c := range out.GetChanges() {
		slices.Sort(c.Replicas)
	}
	return out
}

// LimitOf returns the most changes that a request is given.
func LimitOf(req *ambitv1.ChangesRequest) int {
	return int(min(cmp.Or(req.GetLimit(), DefaultLimit), MaxLimit))
}

func earlier(a, b *timestamppb.Timestamp) *timestamppb.Timestamp {
	if a == nil || b != nil && b.AsTime().Before(a.AsTime()) {
		return b
	}
	return a
}

// join adds to a change what another replica knows of it.
func join(c, other *ambitv1.Change) {
	if len(c.GetManagers()) == 0 {
		c.Managers = other.GetManagers()
	}
	c.Access = cmp.Or(c.GetAccess(), other.GetAccess())
	first := earlier(c.GetTime(), other.GetTime())
	ours, theirs := delayed(c, first.AsTime()), delayed(other, first.AsTime())
	if c.Time = first; ours == nil || theirs == nil {
		c.Rollout = cmp.Or(ours, theirs)
		return
	}
	ours.Acks, ours.Nacks = ours.GetAcks()+theirs.GetAcks(), ours.GetNacks()+theirs.GetNacks()
	if theirs.GetTook().AsDuration() > ours.GetTook().AsDuration() {
		ours.Took, ours.SlowestNode = theirs.GetTook(), theirs.GetSlowestNode()
	}
	if theirs.GetNodeTook().AsDuration() > ours.GetNodeTook().AsDuration() {
		ours.NodeTook = theirs.GetNodeTook()
	}
	ours.Behind, ours.Rejected = joinNames(ours.GetBehind(), theirs.GetBehind()), joinNames(ours.GetRejected(), theirs.GetRejected())
	if theirs.GetAbsent().GetTotal() > ours.GetAbsent().GetTotal() { // each was told the same nodes
		ours.Absent = theirs.GetAbsent()
	}
}

// delayed returns a change's rollout, with its durations counted from an earlier time.
func delayed(c *ambitv1.Change, from time.Time) *ambitv1.Rollout {
	r := c.GetRollout()
	if r.GetTook() != nil {
		r.Took = durationpb.New(r.GetTook().AsDuration() + timeOf(c).Sub(from))
	}
	if r.GetNodeTook() != nil {
		r.NodeTook = durationpb.New(r.GetNodeTook().AsDuration() + timeOf(c).Sub(from))
	}
	return r
}

func joinNames(a, b *ambitv1.Names) *ambitv1.Names {
	if a.GetTotal() == 0 || b.GetTotal() == 0 {
		return slices.MaxFunc([]*ambitv1.Names{a, b}, func(x, y *ambitv1.Names) int { return cmp.Compare(x.GetTotal(), y.GetTotal()) })
	}
	joined := status.FirstNames(slices.Concat(a.GetNames(), b.GetNames()), MaxNames)
	joined.Total += a.GetTotal() + b.GetTotal() - uint32(len(a.GetNames())+len(b.GetNames()))
	return joined
}

// noteUnseen marks the changes that a replica would have listed, had it seen them or a later
// version. Its nodes lack those, whatever the others' have acknowledged.
func noteUnseen(req *ambitv1.ChangesRequest, merged []*ambitv1.Change, a status.Answer[*ambitv1.ChangesResponse]) {
	from, latest := req.GetSince().AsTime(), map[object]time.Time{}
	for _, c := range slices.Backward(a.Value.GetChanges()) {
		latest[objectOf(c)] = timeOf(c)
	}
	if listed := a.Value.GetChanges(); len(listed) > 0 && len(listed) < int(a.Value.GetTotal()) {
		from = timeOf(listed[len(listed)-1])
	}
	for _, c := range merged {
		at, remembers := timeOf(c), a.Value.GetHistorySince()
		if c.GetRoutine() {
			remembers = a.Value.GetRoutineSince()
		}
		inside := at.After(from.Add(skew)) && at.After(remembers.AsTime().Add(skew)) && (req.GetUntil() == nil || at.Before(req.GetUntil().AsTime().Add(-skew)))
		// A pod that came and went between two batches of a replica is nothing that it lacks.
		if inside && !c.GetRoutine() && !slices.Contains(c.GetReplicas(), a.Replica) && latest[objectOf(c)].Before(at.Add(-skew)) {
			c.NotSeenBy = append(c.NotSeenBy, a.Replica)
		}
	}
}

// addAccess copies the access of one replica's answer to the merged changes.
func addAccess(merged, judged *ambitv1.ChangesResponse) {
	known := index{}
	for _, c := range merged.GetChanges() {
		known.add(c)
	}
	for _, c := range judged.GetChanges() {
		if same := known.nearest(c, func(other *ambitv1.Change) bool { return other.GetAccess() == nil }); same != nil {
			same.Access = c.GetAccess()
		}
	}
}
