package changes

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// An Asker puts a request to one replica or, if that is "", to all. It returns at least one answer, or an error.
type Asker func(replica string, req *ambitv1.ChangesRequest) ([]status.Answer[*ambitv1.ChangesResponse], error)

// Fetch lists the latest changes that match, each once however many replicas saw it. fleet is their merged status.
//
// Replicas date a change differently, so one's latest few are not another's. Fetch therefore lines up
// the marks of all their changes, picks from that one list, and only then asks for what it picked.
// So a request whose until is the time of the last change of another goes on exactly where that ended.
func Fetch(req *ambitv1.ChangesRequest, fleet *ambitv1.StatusResponse, ask Asker) (*ambitv1.ChangesResponse, error) {
	first := proto.CloneOf(req)
	first.Marks, first.Access = true, false
	marked, err := ask("", first)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(marked, func(a, b status.Answer[*ambitv1.ChangesResponse]) int { return cmp.Compare(a.Replica, b.Replica) })
	since, until := Span(req)
	events := slices.DeleteFunc(lineUp(marked), func(e *event) bool { return e.time < since || e.time >= until })
	out := &ambitv1.ChangesResponse{Total: uint32(len(events))}
	for _, a := range marked {
		out.HistorySince, out.RoutineSince = earlier(out.GetHistorySince(), a.Value.GetHistorySince()), earlier(out.GetRoutineSince(), a.Value.GetRoutineSince())
		if req.GetSkipRoutine() {
			out.Routine = max(out.GetRoutine(), a.Value.GetRoutine())
		}
	}
	for _, e := range events {
		if e.routine {
			out.Routine++
		}
	}
	if events = events[:min(len(events), LimitOf(req))]; len(events) == 0 {
		return out, nil
	}
	if err := describe(events, req.GetNode(), fleet, ask); err != nil {
		return nil, err
	}
	events = slices.DeleteFunc(events, func(e *event) bool { return e.change == nil }) // forgotten just now
	if req.GetAccess() {
		judge(events, ask)
	}
	for _, e := range events {
		out.Changes = append(out.Changes, e.change)
	}
	return out, nil
}

// A place is where a replica has a change.
type place struct {
	replica string
	time    int64
}

// requestFor asks for the copies of some events, and returns where the answers will have each.
func requestFor(events []*event) (*ambitv1.ChangesRequest, map[place]*event) {
	req, places := &ambitv1.ChangesRequest{Limit: MaxLimit}, map[place]*event{}
	for _, e := range events {
		for _, at := range e.copies {
			req.Only, places[at] = append(req.Only, &ambitv1.ChangeMark{Time: at.time, Object: e.object}), e
		}
	}
	return req, places
}

// describe sets the change of each event. A replica can fold quick changes to an object into one,
// so the difference is that of the replica that saw most.
func describe(events []*event, node string, fleet *ambitv1.StatusResponse, ask Asker) error {
	req, places := requestFor(events)
	req.Node = node
	for _, n := range fleet.GetNodes() {
		if n.GetAmbientPods() > 0 && n.GetProxies() == 0 {
			req.AbsentNodes = append(req.AbsentNodes, n.GetName())
		}
	}
	answers, err := ask("", req)
	slices.SortStableFunc(answers, func(a, b status.Answer[*ambitv1.ChangesResponse]) int {
		return cmp.Compare(len(b.Value.GetChanges()), len(a.Value.GetChanges()))
	})
	for _, a := range answers {
		for _, c := range a.Value.GetChanges() {
			e := places[place{a.Replica, nanos(c.GetTime())}]
			if e == nil {
				continue
			} else if redate(c, time.Unix(0, e.time)); e.change == nil {
				e.change, c.NotSeenBy = c, e.notSeenBy
			} else {
				join(e.change, c)
			}
			e.change.Replicas = append(e.change.Replicas, a.Replica)
			slices.Sort(e.change.Replicas)
		}
	}
	return err
}

// judge sets the access that moved. That is costly, so only the replica that has most of the edits is asked.
func judge(events []*event, ask Asker) {
	req, places := requestFor(slices.DeleteFunc(slices.Clone(events), func(e *event) bool { return !Judgeable(e.change) }))
	if len(places) == 0 {
		return
	}
	has := map[string]int{}
	for at, e := range places {
		if slices.Contains(e.change.GetReplicas(), at.replica) {
			has[at.replica]++
		}
	}
	req.Access = true
	judged, _ := ask(slices.MaxFunc(slices.Sorted(maps.Keys(has)), func(a, b string) int { return has[a] - has[b] }), req) // or they stay as not judged
	for _, a := range judged {
		for _, c := range a.Value.GetChanges() {
			if e := places[place{a.Replica, nanos(c.GetTime())}]; e != nil {
				e.change.Access = c.GetAccess()
			}
		}
	}
}

// Crowded reports whether routine changes could keep an edit out of the answer to a request.
func Crowded(req *ambitv1.ChangesRequest, ask Asker) (bool, error) {
	count := proto.CloneOf(req)
	count.Limit, count.SkipRoutine, count.Access = 1, false, false
	answers, err := ask("", count)
	return slices.ContainsFunc(answers, func(a status.Answer[*ambitv1.ChangesResponse]) bool {
		return int(a.Value.GetTotal()) > LimitOf(req) && a.Value.GetTotal() > a.Value.GetRoutine()
	}), err
}

// Judgeable reports whether a change is one whose effect on access is worked out.
func Judgeable(c *ambitv1.Change) bool { return !c.GetRoutine() && c.GetRollout() != nil }
