package changes

import (
	"cmp"
	"math"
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
)

func timeOf(c *ambitv1.Change) time.Time { return c.GetTime().AsTime() }

// LimitOf returns the most changes that a request is given.
func LimitOf(req *ambitv1.ChangesRequest) int {
	return int(min(cmp.Or(req.GetLimit(), DefaultLimit), MaxLimit))
}

// Span returns a request's since and until in Unix nanoseconds.
func Span(req *ambitv1.ChangesRequest) (since, until int64) {
	if req.GetUntil() == nil {
		return nanos(req.GetSince()), math.MaxInt64
	}
	return nanos(req.GetSince()), nanos(req.GetUntil())
}

// nanos saturates, where UnixNano would wrap.
func nanos(t *timestamppb.Timestamp) int64 { return int64(t.AsTime().Sub(time.Unix(0, 0))) }

func earlier(a, b *timestamppb.Timestamp) *timestamppb.Timestamp {
	if a == nil || b != nil && b.AsTime().Before(a.AsTime()) {
		return b
	}
	return a
}

// join adds to a change what another replica knows of it. Both have the same time.
func join(c, other *ambitv1.Change) {
	if len(c.GetManagers()) == 0 {
		c.Managers = other.GetManagers()
	}
	ours, theirs := c.GetRollout(), other.GetRollout()
	if ours == nil || theirs == nil {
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

// redate gives a change another time, and counts its rollout from then.
func redate(c *ambitv1.Change, to time.Time) {
	r := c.GetRollout()
	if r.GetTook() != nil {
		r.Took = durationpb.New(r.GetTook().AsDuration() + timeOf(c).Sub(to))
	}
	if r.GetNodeTook() != nil {
		r.NodeTook = durationpb.New(r.GetNodeTook().AsDuration() + timeOf(c).Sub(to))
	}
	c.Time = timestamppb.New(to)
}

func joinNames(a, b *ambitv1.Names) *ambitv1.Names {
	if a.GetTotal() == 0 || b.GetTotal() == 0 {
		return slices.MaxFunc([]*ambitv1.Names{a, b}, func(x, y *ambitv1.Names) int { return cmp.Compare(x.GetTotal(), y.GetTotal()) })
	}
	joined := status.FirstNames(slices.Concat(a.GetNames(), b.GetNames()), MaxNames)
	joined.Total += a.GetTotal() + b.GetTotal() - uint32(len(a.GetNames())+len(b.GetNames()))
	return joined
}
