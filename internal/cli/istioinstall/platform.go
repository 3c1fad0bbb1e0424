package istioinstall

import (
	"cmp"
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
)

// istioPlatforms are those that both Istio's charts and ambit's know.
var istioPlatforms = []string{"gke", "k3d", "k3s", "microk8s", "minikube", "openshift"}

// readPlatform takes the one that istiod was installed for, or else goes by the cluster.
func (r *reader) readPlatform(ctx context.Context, istiod *program) {
	if r.Values.Platform = r.variable(istiod, "PLATFORM"); !slices.Contains(istioPlatforms, r.Values.Platform) {
		r.Values.Platform = r.detectPlatform(ctx)
	}
	if r.Values.Platform != "eks" {
		return
	}
	d, err := kubeapi.Get[appsv1.DaemonSet](ctx, r.api, "/apis/apps/v1/namespaces/kube-system/daemonsets/aws-node")
	if r.answered(err, "DaemonSet kube-system/aws-node", "Whether pods have security groups is unknown") && d != nil {
		p := r.newProgram(ctx, "DaemonSet", d.ObjectMeta, d.Spec.Template.Spec, "aws-node")
		if r.enabled(p, "ENABLE_POD_ENI", false) && r.variable(p, "POD_SECURITY_GROUP_ENFORCING_MODE") != "standard" {
			r.report(codeNotCarried, p.object, "It enforces security groups for pods strictly, and ambit's agent adds no routes for those pods' probes, which would fail.",
				"Set POD_SECURITY_GROUP_ENFORCING_MODE to standard before you enable the agent.")
		}
	}
}

// detectPlatform returns "" for a cluster that shows no sign of one.
func (r *reader) detectPlatform(ctx context.Context) string {
	const consequence = "The platform may have been missed"
	apis, err := kubeapi.Get[metav1.APIGroupList](ctx, r.api, "/apis")
	if r.answered(err, "The API groups", consequence) && apis != nil &&
		slices.ContainsFunc(apis.Groups, func(g metav1.APIGroup) bool { return g.Name == "security.openshift.io" }) {
		return "openshift"
	}
	server, err := kubeapi.Get[version.Info](ctx, r.api, "/version")
	r.answered(err, "The cluster's version", consequence)
	var node corev1.Node
	if nodes, err := kubeapi.Get[corev1.NodeList](ctx, r.api, "/api/v1/nodes?limit=1"); r.answered(err, "Nodes", consequence) && nodes != nil && len(nodes.Items) > 0 {
		node = nodes.Items[0]
	}
	versions := cmp.Or(server, &version.Info{}).GitVersion + " " + node.Status.NodeInfo.KubeletVersion
	switch {
	case strings.Contains(versions, "-gke"):
		return "gke"
	case strings.Contains(versions, "-eks"):
		return "eks"
	case strings.Contains(versions, "+k3s") && strings.HasPrefix(node.Name, "k3d-"):
		return "k3d"
	case strings.Contains(versions, "+k3s"):
		return "k3s"
	case node.Labels["kubernetes.azure.com/cluster"] != "":
		return "aks"
	case node.Labels["microk8s.io/cluster"] != "":
		return "microk8s"
	// Its folder of network namespaces is Docker's.
	case node.Labels["minikube.k8s.io/name"] != "" && strings.HasPrefix(node.Status.NodeInfo.ContainerRuntimeVersion, "docker:"):
		return "minikube"
	case strings.HasPrefix(node.Spec.ProviderID, "kind://"):
		return "kind"
	case strings.HasPrefix(node.Status.NodeInfo.OSImage, "Talos"):
		return "talos"
	}
	return ""
}
