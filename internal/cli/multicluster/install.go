package multicluster

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/replica/ca"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// ServerLabels selects the Deployments and pods of servers.
const ServerLabels = "app.kubernetes.io/name=ambit,app.kubernetes.io/component=server"

// FlagOf returns the last value that a server, which may be nil, is given for a flag.
func FlagOf(server *corev1.PodSpec, name string) (value string) {
	if server == nil {
		return ""
	}
	for _, container := range server.Containers {
		for i, arg := range container.Args {
			if text, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
				value = text
			} else if arg == "--"+name {
				if value = "true"; i+1 < len(container.Args) && !strings.HasPrefix(container.Args[i+1], "-") {
					value = container.Args[i+1]
				}
			}
		}
	}
	return value
}

// defaultID is that of a server or a ztunnel that is given none.
const defaultID = "Kubernetes"

// IDOf returns a server's cluster ID.
func IDOf(server *corev1.PodSpec) string { return cmp.Or(FlagOf(server, "cluster-id"), defaultID) }

// RootsConfigMap names the ConfigMap in which a server, which may be nil, publishes its roots.
func RootsConfigMap(server *corev1.PodSpec) string {
	return cmp.Or(FlagOf(server, "ca-root-configmap"), ca.DefaultRootsConfigMap)
}

// Finished reports whether a pod has ended, and so has given up its IPs.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// FindServer is for a cluster that config reaches; see findServer.
func FindServer(ctx context.Context, config *rest.Config, reader fact.Reader) (*corev1.PodSpec, error) {
	api, err := kubeapi.New(config)
	if err != nil {
		return nil, err
	}
	defer api.Close()
	return findServer(ctx, api, reader)
}

// findServer returns a cluster's newest server, of reader's revision if there is one, or nil. It goes by
// pods, as a remote's account may list no Deployments. It looks in the system namespace first, so that
// a tenant's pod cannot stand in for one there.
func findServer(ctx context.Context, api *kubeapi.Client, reader fact.Reader) (*corev1.PodSpec, error) {
	mesh := reader.MeshKey()
	meshOf := func(pod *corev1.Pod) fact.Key {
		return fact.Reader{SystemNamespace: cmp.Or(FlagOf(&pod.Spec, "system-namespace"), "istio-system"), Revision: FlagOf(&pod.Spec, "revision")}.MeshKey()
	}
	for _, path := range []string{kubeapi.Core(mesh.Namespace, "pods"), "/api/v1/pods"} {
		list, err := kubeapi.Read[corev1.PodList](ctx, api, path+"?labelSelector="+url.QueryEscape(ServerLabels))
		if err != nil {
			return nil, err
		}
		pods := slices.DeleteFunc(list.Items, func(p corev1.Pod) bool { return Finished(&p) || meshOf(&p).Namespace != mesh.Namespace })
		slices.SortStableFunc(pods, func(a, b corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
		if len(pods) > 0 {
			return &pods[max(0, slices.IndexFunc(pods, func(p corev1.Pod) bool { return meshOf(&p) == mesh }))].Spec, nil
		}
	}
	return nil, nil
}
