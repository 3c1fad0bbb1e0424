// Package clusters answers questions about a mesh of several clusters: how each is being read,
// where a Service's endpoints are, and in what the clusters disagree.
package clusters

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// staleAfter is how long a remote cluster must have failed to be a finding.
const staleAfter = 10 * time.Second

// Messages returns remote clusters as the admin API gives them.
func Messages(remotes []watcher.RemoteStatus) (out []*ambitv1.RemoteCluster) {
	for _, r := range remotes {
		out = append(out, &ambitv1.RemoteCluster{
			Id: r.ID, Secret: r.Secret.Namespace + "/" + r.Secret.Name, Error: errorText(r.Err), Age: durationpb.New(r.Age), Network: r.Network,
			State: ambitv1.RemoteCluster_State(ambitv1.RemoteCluster_State_value["STATE_"+strings.ToUpper(string(r.State))]),
		})
	}
	return out
}

// errorText returns "" for nil. A remote API server chooses some of the text.
func errorText(err error) string {
	if err == nil {
		return ""
	}
	return sanitize.UTF8(fmt.Sprintf("%.1000v", err))
}

// Findings returns one for each remote cluster that is not read as its Secret says.
func Findings(remotes []watcher.RemoteStatus) (list []fact.Finding) {
	for _, r := range remotes {
		var effect string
		switch {
		case r.Err == nil, r.State == watcher.RemoteSynced && errors.Is(r.Err, watcher.ErrRotating), r.State == watcher.RemoteStale && r.Age < staleAfter:
			continue
		case r.State == watcher.RemoteStale:
			effect = "It has stopped delivering, so its last state stays in force"
		case r.State == watcher.RemoteSynced:
			effect = "It is read with an earlier kubeconfig, which a replica that starts will lack"
		default:
			effect = "It has not been read, so nothing of it is served, and proxies keep what they have of it"
		}
		list = append(list, fact.Finding{
			Code: fact.CodeRemoteCluster, Object: fact.ClusterKey(r.ID).String(), Closed: true,
			Effect: fmt.Sprintf("%s: %s.", effect, errorText(r.Err)),
			Fix:    fmt.Sprintf("Check the cluster's API server, and its kubeconfig in %s. To take the cluster out of the mesh, delete that.", r.Secret),
		})
	}
	return list
}

// Unchecked is the finding of a command that has not read a remote cluster. It runs elsewhere than the servers, which may have.
func Unchecked(r watcher.RemoteStatus) fact.Finding {
	if r.State == watcher.RemoteRefused {
		return Findings([]watcher.RemoteStatus{r})[0]
	}
	return fact.Finding{
		Code: fact.CodeRemoteCluster, Object: fact.ClusterKey(r.ID).String(), Closed: true,
		Effect: fmt.Sprintf("It could not be read from here, so nothing of it was checked: %s.", cmp.Or(errorText(r.Err), "it was not listed in time")),
		Fix: fmt.Sprintf("If 'ambit status' has it as synced, give --multicluster --remote-context %s=CONTEXT. Otherwise check its API server, and its kubeconfig in %s.",
			r.ID, r.Secret),
	}
}

// ExplainService says what each cluster adds to a Service, and why one adds nothing. The local
// cluster is first. It returns nil for a mesh of one cluster, and if no cluster that has been read has the Service.
func ExplainService(gen *pushgen.Generator, remotes []watcher.RemoteStatus, namespace, name string) []*ambitv1.ServiceCluster {
	parts := gen.ServiceClusters(namespace, name)
	if len(parts) == 0 {
		return nil
	}
	for _, r := range remotes {
		switch i := slices.IndexFunc(parts, func(p *ambitv1.ServiceCluster) bool { return p.GetCluster() == r.ID }); {
		case i < 0:
			why := cmp.Or(errorText(r.Err), "it is being listed")
			parts = append(parts, &ambitv1.ServiceCluster{Cluster: r.ID, Missing: "the cluster has not been read: " + why})
		case r.State == watcher.RemoteStale:
			parts[i].Note = strings.TrimSuffix(fmt.Sprintf("this is as of %v ago: %s; %s", r.Age.Round(time.Second), errorText(r.Err), parts[i].GetNote()), "; ")
		}
	}
	slices.SortStableFunc(parts[1:], func(a, b *ambitv1.ServiceCluster) int { return cmp.Compare(a.GetCluster(), b.GetCluster()) })
	return parts
}
