package status

import (
	"cmp"
	"maps"
	"slices"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// A Cluster is a remote one, in the worst state that any replica has it in.
type Cluster struct {
	*ambitv1.RemoteCluster
	// Replicas have it in that state.
	Replicas []string
}

// Ailing reports whether its workloads may be missing or out of date, or soon will be.
func (c Cluster) Ailing() bool {
	return c.GetState() != ambitv1.RemoteCluster_STATE_SYNCED || c.GetError() != ""
}

func (c Cluster) severity() int {
	if !c.Ailing() {
		return -1
	}
	return int(c.GetState())
}

// Clusters returns the remote clusters of a merged status, sorted.
func Clusters(s *ambitv1.StatusResponse) []Cluster {
	worst := map[[2]string]Cluster{}
	for _, r := range s.GetReplicas() {
		for _, remote := range r.GetRemotes() {
			key, c := [2]string{remote.GetId(), remote.GetSecret()}, Cluster{remote, []string{r.GetName()}}
			if old, known := worst[key]; !known || c.severity() > old.severity() {
				worst[key] = c
			} else if c.severity() == old.severity() {
				worst[key] = Cluster{old.RemoteCluster, append(old.Replicas, r.GetName())}
			}
		}
	}
	return slices.SortedFunc(maps.Values(worst), func(a, b Cluster) int {
		return cmp.Or(cmp.Compare(a.GetId(), b.GetId()), cmp.Compare(a.GetSecret(), b.GetSecret()))
	})
}
