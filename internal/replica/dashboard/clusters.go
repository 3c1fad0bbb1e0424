package dashboard

import (
	"strings"
	"time"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// clustersOf gives each remote cluster the worst state that a replica has it in.
func clustersOf(fleet *ambitv1.StatusResponse) []member {
	members := []member{}
	for _, c := range status.Clusters(fleet) {
		m := member{c.GetId(), strings.ToLower(strings.TrimPrefix(c.GetState().String(), "STATE_")), good, c.GetError()}
		if c.GetState() == ambitv1.RemoteCluster_STATE_STALE {
			m.State += " by " + c.GetAge().AsDuration().Round(time.Second).String()
		}
		if c.Ailing() {
			m.Tone = warn
			if len(c.Replicas) < len(fleet.GetReplicas()) {
				m.State += " on " + strings.Join(c.Replicas, ", ")
			}
		} else if c.GetNetwork() != "" {
			m.Note = "network " + c.GetNetwork()
		}
		members = append(members, m)
	}
	return members
}
