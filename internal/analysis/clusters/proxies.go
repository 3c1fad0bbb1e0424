package clusters

import (
	"fmt"
	"slices"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Proxy is what a ztunnel pod has been told of its cluster.
type Proxy struct {
	// Pod is "namespace/name".
	Pod                string
	ClusterID, Network string
}

// CheckProxies reports the first proxy that has another network than its cluster, and the first that has another ID, unless id is empty.
func CheckProxies(object, id, network string, proxies []Proxy) []fact.Finding {
	var r report
	if i := slices.IndexFunc(proxies, func(p Proxy) bool { return p.Network != network }); i >= 0 {
		r.add(CodeNetwork, object, fmt.Sprintf("Its ztunnel %s has the network %.64q, and its system namespace has %q in the label %s. That ztunnel finds no Service by its IP.",
			proxies[i].Pod, proxies[i].Network, network, fact.LabelNetwork), "Give the label and ztunnel's variable NETWORK the same value.")
	}
	if i := slices.IndexFunc(proxies, func(p Proxy) bool { return p.ClusterID != id }); i >= 0 && id != "" {
		r.add(CodeID, object, fmt.Sprintf("Its ztunnel %s has the cluster ID %.64q, and its server has %.64q. The server takes that ztunnel for another cluster's, and refuses it.",
			proxies[i].Pod, proxies[i].ClusterID, id), "Give ambit's mesh.clusterID and ztunnel's multiCluster.clusterName the same value.")
	}
	return r
}
