package istioinstall

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

const keepOnIstiod = "Keep ztunnel on istiod while you need that."

var istiodSettings = []setting{
	{"PILOT_AUTO_ALLOW_WAYPOINT_POLICY", "false", "ambit adds no policy that admits only a workload's waypoint, so callers that bypass the waypoint would get in.",
		"Write an ALLOW policy for each waypoint's identity before you move ztunnel."},
	{"PILOT_INSECURE_MULTICLUSTER_KUBECONFIG_OPTIONS", "", "ambit refuses a remote Secret whose kubeconfig runs a program or names a file.", "Give each remote Secret a token."},
	{"AMBIENT_ENABLE_DRY_RUN_AUTHORIZATION_POLICY", "false", "ambit sends no dry-run policy, so ztunnel stops logging what they would decide.", keepOnIstiod},
	{"PILOT_ENABLE_SERVICEENTRY_SELECT_PODS", "true", "In ambit a ServiceEntry's workloadSelector always selects pods too.", "Check that no such selector matches a pod."},
	{"PILOT_ENABLE_K8S_SELECT_WORKLOAD_ENTRIES", "true", "In ambit a Service's selector always selects WorkloadEntries too.", "Check that no such selector matches an entry."},
	{"SHARED_MESH_CONFIG", "", "ambit reads only the revision's own mesh ConfigMap, and would miss a trust domain, root namespace or selector in the shared one.",
		"Copy those fields into istiod's meshConfig."},
	{"ISTIO_WATCH_NAMESPACE", "", "ambit reads every namespace that the mesh configuration discovers.", "Use discoverySelectors."},
	{"PILOT_IGNORE_RESOURCES", "", "ambit reads every kind that bears on ztunnel.", "Check that the cluster has no objects of the ignored kinds."},
	{"EXTERNAL_ISTIOD", "false", "It serves other clusters, and ambit publishes no root and writes no status there.", "Keep the other clusters' proxies on istiod."},
	{"COMPLIANCE_POLICY", "", "ambit does not restrict its TLS to that policy.", keepOnIstiod},
	{"MAX_WORKLOAD_CERT_TTL", "", "As the CA, ambit grants up to 90 days.", "Keep istiod as the CA if that limit matters."},
	{"PILOT_NODE_UNTAINT_CONTROLLERS_TAINT_NAME", "cni.istio.io/not-ready", "ambit's agent removes only the taint cni.istio.io/not-ready, so new nodes would stay tainted.",
		"Have nodes register with that taint before you replace istio-cni."},
}

func (p *program) revision() string {
	return cmp.Or(p.env["REVISION"], p.labels[fact.LabelRevision], fact.DefaultRevision)
}

// nodeAccounts returns the accounts that an istiod lets act for a node's pods.
func (p *program) nodeAccounts() []string { return list(p.env["CA_TRUSTED_NODE_ACCOUNTS"]) }

// isAt reports whether an address names the Service of an istiod, which has its Deployment's name.
func (p *program) isAt(address string) bool {
	return strings.HasPrefix(strings.TrimPrefix(address, "https://"), p.name+"."+p.namespace+".svc")
}

func (r *reader) readIstiod(p *program) {
	r.Istio.Istiod, r.Istio.Revision = new(r.component(p)), p.revision()
	mesh := &r.Values.Mesh
	if p.revision() != fact.DefaultRevision {
		mesh.Revision = p.revision()
	}
	mesh.ClusterID, mesh.ClusterDomain = cmp.Or(p.flag("clusterID"), r.variable(p, "CLUSTER_ID")), p.flag("domain")
	if !r.enabled(p, "PILOT_ENABLE_AMBIENT", false) && !p.partial {
		r.report(codeIncomplete, p.object, "It does not serve ambient mode, and ambit does not configure sidecars.", "Turn on Istio's ambient profile first.")
	}
	r.Values.Multicluster.Enabled = r.enabled(p, "AMBIENT_ENABLE_MULTI_NETWORK", false)
	r.reportSettings(p, istiodSettings)
}

func (r *reader) readMesh(ctx context.Context) {
	as := fact.Reader{SystemNamespace: r.Values.Mesh.SystemNamespace, Revision: r.Values.Mesh.Revision}
	key := as.MeshKey()
	object := "ConfigMap " + key.Namespace + "/" + key.Name
	c, answered := r.configMap(ctx, key.Namespace, key.Name, "The mesh configuration was not checked")
	if !answered {
		return
	}
	var (
		read fact.Fact
		err  error
	)
	if c != nil {
		read, err = as.ReadMesh(c)
	}
	mesh, ok := read.(*fact.Mesh)
	if err != nil {
		r.report(fact.CodeInvalidObject, object, fmt.Sprintf("ambit would not start on it: %v.", err), "Correct the mesh configuration.")
		return
	} else if !ok {
		r.report(fact.CodeMissingMeshConfig, object, "It is missing or empty, and ambit takes the mesh configuration from nowhere else.",
			`Create it, with the configuration under the key "mesh".`)
		return
	}
	r.Istio.Mesh = &Mesh{Object: object, TrustDomain: mesh.TrustDomain, TrustDomainAliases: mesh.TrustDomainAliases, RootNamespace: mesh.RootNamespace}
	for _, s := range mesh.DiscoverySelectors {
		r.Istio.Mesh.DiscoverySelectors = append(r.Istio.Mesh.DiscoverySelectors, s.String())
	}

	var rest struct {
		ConfigSources []struct{ Address string }
		Networks      map[string]json.RawMessage
	}
	for _, name := range []string{"mesh", "meshNetworks"} {
		_ = yaml.Unmarshal([]byte(c.Data[name]), &rest) // istiod too does without what it cannot parse
	}
	for _, source := range rest.ConfigSources {
		if !strings.HasPrefix(source.Address, "k8s://") {
			r.report(codeNotCarried, object, "It has configSources, and ambit reads policies and entries only from this cluster.", "Put those objects in the cluster.")
			break
		}
	}
	if len(rest.Networks) > 0 {
		r.report(codeNotCarried, object, "It has meshNetworks, and ambit knows networks only by labels and Gateways.", keepOnIstiod)
	}
	if r.Values.Multicluster.Enabled {
		return
	}
	remotes, err := r.secrets.Namespace(key.Namespace).List(ctx, metav1.ListOptions{LabelSelector: fact.RemoteSecretSelector})
	if r.answered(err, "Secrets in "+key.Namespace, "Whether other clusters are in the mesh is unknown") && err == nil {
		for _, secret := range remotes.Items {
			r.report(fact.CodeRemoteCluster, "Secret "+key.Namespace+"/"+secret.Name, "It joins another cluster to the mesh, and with these values ambit reads only this one.",
				"Set multicluster.enabled, if ztunnel is to reach that cluster.")
		}
	}
}
