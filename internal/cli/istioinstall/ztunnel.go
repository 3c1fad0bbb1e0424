package istioinstall

import (
	"cmp"
	"fmt"
	"slices"
)

const (
	// audience is that of the tokens of ambit's agent, and by default of ztunnel's.
	audience = "istio-ca"
	// socketFolder is where ztunnel looks for the node agent.
	socketFolder = "/var/run/ztunnel"
)

// readZtunnels returns those that belong to the mesh. An account in the values may get
// any identity on its node, so a label alone, which any tenant can write, does not put it there.
func (r *reader) readZtunnels(istiod *program, all []*program, sawAll bool) (trusted []*program) {
	accounts, mesh := list(r.variable(istiod, "CA_TRUSTED_NODE_ACCOUNTS")), &r.Values.Mesh
	listed, audiences := len(accounts) > 0, []string{audience}
	for _, z := range all {
		if !slices.Contains(accounts, z.account()) {
			if listed || z.namespace != mesh.SystemNamespace && z.namespace != "kube-system" {
				r.report(codeNotCarried, z.object, fmt.Sprintf("No istiod's CA_TRUSTED_NODE_ACCOUNTS that was read has its account, %s, so the values do not let it connect.", z.account()),
					"If it is this mesh's ztunnel, add the account to accounts.ztunnel.")
				continue
			}
			accounts = append(accounts, z.account())
		}
		trusted = append(trusted, z)
		r.Istio.Ztunnels = append(r.Istio.Ztunnels, r.component(z))
		id := cmp.Or(r.variable(z, "CLUSTER_ID"), r.variable(z, "ISTIO_META_CLUSTER_ID"))
		if mesh.ClusterID = cmp.Or(mesh.ClusterID, id); id != "" && id != mesh.ClusterID {
			r.report(codeNotCarried, z.object, fmt.Sprintf("Its cluster ID is %q, and mesh.clusterID is istiod's, %q.", id, mesh.ClusterID),
				"Give ztunnel and istiod the same multiCluster.clusterName.")
		}
		mesh.ClusterDomain = cmp.Or(mesh.ClusterDomain, r.variable(z, "CLUSTER_DOMAIN"))
		if tokens := z.volume("/var/run/secrets/tokens").Projected; tokens != nil {
			for _, source := range tokens.Sources {
				if t := source.ServiceAccountToken; t != nil && t.Audience != "" && !slices.Contains(audiences, t.Audience) {
					audiences = append(audiences, t.Audience)
				}
			}
		}
		if folder := z.hostPath(socketFolder); folder != "" && folder != socketFolder {
			r.report(codeNotCarried, z.object, fmt.Sprintf("It looks for the node agent in %s, and ambit's agent listens in %s.", folder, socketFolder),
				"Keep istio-cni, or give ztunnel that folder.")
		}
	}
	if len(all) == 0 && sawAll {
		r.report(codeIncomplete, "ztunnel", "No DaemonSet is labelled app.kubernetes.io/name=ztunnel, so ambit would have no proxy to serve.", "Install Istio's ztunnel chart.")
	}
	r.Values.Accounts.Ztunnel, r.Values.Accounts.Audiences = accounts, audiences
	return trusted
}
