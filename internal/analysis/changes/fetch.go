package changes

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// An Asker puts a request to one replica or, if that is "", to all. It returns at least one answer, or an error.
type Asker func(replica string, req *ambitv1.ChangesRequest) ([]status.Answer[*ambitv1.ChangesResponse], error)

// Fetch asks every replica for its changes, and merges them. Since judging access is costly, only
// the replica that remembers most is asked for that. fleet is their merged status.
func Fetch(req *ambitv1.ChangesRequest, fleet *ambitv1.StatusResponse, ask Asker) (*ambitv1.ChangesResponse, error) {
	withAccess := req.GetAccess()
	req = proto.CloneOf(req)
	req.Access = false
	for _, n := range fleet.GetNodes() {
		if n.GetAmbientPods() > 0 && n.GetProxies() == 0 {
			req.AbsentNodes = append(req.AbsentNodes, n.GetName())
		}
	}
	answers, err := ask("", req)
	if err != nil {
		return nil, err
	}
	merged := Merge(req, answers)
	if !withAccess || !slices.ContainsFunc(merged.GetChanges(), Judgeable) {
		return merged, nil
	}
	oldest := slices.MinFunc(answers, func(a, b status.Answer[*ambitv1.ChangesResponse]) int {
		if a.Value.GetTotal() != b.Value.GetTotal() {
			return int(b.Value.GetTotal()) - int(a.Value.GetTotal())
		}
		return a.Value.GetHistorySince().AsTime().Compare(b.Value.GetHistorySince().AsTime())
	})
	req.Access, req.SkipRoutine = true, true
	if judged, err := ask(oldest.Replica, req); err == nil { // otherwise they stay as not judged
		addAccess(merged, judged[0].Value)
	}
	return merged, nil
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
