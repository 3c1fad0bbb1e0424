package multicluster

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/analysis/clusters"
	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
)

// ReadProxies returns up to 100 ztunnels of the system namespace and as many of kube-system, where
// no tenant's pod can pass for one. It leaves out those whose settings are not written in the pod.
func ReadProxies(ctx context.Context, api *kubeapi.Client, systemNamespace string) (proxies []clusters.Proxy, _ error) {
	for _, namespace := range slices.Compact([]string{systemNamespace, "kube-system"}) {
		list, err := kubeapi.Read[corev1.PodList](ctx, api, kubeapi.Core(namespace, "pods?limit=100&labelSelector=app%3Dztunnel"))
		if err != nil {
			return nil, err
		}
		for _, pod := range list.Items {
			if proxy, known := proxyOf(&pod); known && !Finished(&pod) && pod.DeletionTimestamp == nil {
				proxies = append(proxies, proxy)
			}
		}
	}
	return proxies, nil
}

func proxyOf(pod *corev1.Pod) (_ clusters.Proxy, known bool) {
	i := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == "istio-proxy" })
	if i < 0 || len(pod.Spec.Containers[i].EnvFrom) > 0 {
		return clusters.Proxy{}, false
	}
	env := map[string]corev1.EnvVar{}
	for _, v := range pod.Spec.Containers[i].Env {
		env[v.Name] = v
	}
	network, metaID, id := env["NETWORK"], env["ISTIO_META_CLUSTER_ID"], env["CLUSTER_ID"]
	proxy := clusters.Proxy{Pod: pod.Namespace + "/" + pod.Name, Network: network.Value, ClusterID: cmp.Or(metaID.Value, id.Value, defaultID)}
	return proxy, cmp.Or(network.ValueFrom, metaID.ValueFrom, id.ValueFrom) == nil
}
