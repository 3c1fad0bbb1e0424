package status

import (
	"slices"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// A Transition is what a replica's pod is going through, as in a rollout.
type Transition string

// The transitions. A pod that takes too long over one is in neither.
const (
	Starting Transition = "starting"
	Stopping Transition = "stopping"
)

// Transitions has those of some replicas, by name.
type Transitions map[string]Transition

// Excused returns the replicas that are unready or silent only because they are starting or stopping.
// None is excused unless another is ready. A node that one leaves with no proxy is still a problem.
func (t Transitions) Excused(s *ambitv1.StatusResponse) Transitions {
	excused := Transitions{}
	if !slices.ContainsFunc(s.GetReplicas(), func(r *ambitv1.Replica) bool { return r.GetUnready() == "" }) {
		return excused
	}
	for _, r := range s.GetReplicas() {
		// One that has streams has been ready, so it is past starting.
		if is := t[r.GetName()]; r.GetUnready() != "" && (is == Stopping || is == Starting && r.GetStreams() == 0) {
			excused[r.GetName()] = is
		}
	}
	for _, u := range s.GetUnreachable() {
		if is := t[u.GetName()]; is != "" && u.GetKind() == "replica" {
			excused[u.GetName()] = is
		}
	}
	return excused
}

// without returns a status that lacks these replicas, and still has their clients.
func (t Transitions) without(s *ambitv1.StatusResponse) *ambitv1.StatusResponse {
	return &ambitv1.StatusResponse{
		Replicas:    slices.DeleteFunc(slices.Clone(s.GetReplicas()), func(r *ambitv1.Replica) bool { return t[r.GetName()] != "" }),
		Unreachable: slices.DeleteFunc(slices.Clone(s.GetUnreachable()), func(u *ambitv1.Unreachable) bool { return t[u.GetName()] != "" }),
		Clients:     s.GetClients(),
		Nodes:       s.GetNodes(),
	}
}
