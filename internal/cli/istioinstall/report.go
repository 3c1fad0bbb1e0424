// Package istioinstall is "ambit check --install": it reads how Istio is installed
// in a cluster, and works out the values of ambit's chart that match.
//
// It only gets and lists, and of Secrets only their metadata. What it may not read
// becomes a finding, so that no default passes for something that was read.
package istioinstall

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// The codes of the findings.
const (
	codeUnreadable  = "not-read"
	codeNotCarried  = "not-carried-over"
	codeUnsupported = "unsupported-version"
	codeExternalCA  = "external-ca"
	codeIncomplete  = "incomplete-istio"
	codeRevision    = "other-revision"
)

// A Report says what runs, what to install beside it, and what would not be the same.
type Report struct {
	// Istio is nil if the cluster has none.
	Istio    *Istio         `json:"istio"`
	Values   Values         `json:"values"`
	Findings []fact.Finding `json:"findings"`
}

// Istio describes the installation that the values match.
type Istio struct {
	Istiod   *Component  `json:"istiod,omitempty"`
	Revision string      `json:"revision,omitempty"`
	Ztunnels []Component `json:"ztunnels,omitempty"`
	CNI      *Component  `json:"cni,omitempty"`
	Mesh     *Mesh       `json:"mesh,omitempty"`
	// CA is the Secret that has the mesh's key, or "external". It is empty if that is unknown.
	CA string `json:"ca,omitempty"`
}

// A Component is a Deployment or a DaemonSet of Istio's.
type Component struct {
	Object string `json:"object"`
	// Version is empty if neither its image nor its labels give one.
	Version string `json:"version,omitempty"`
}

// Mesh is the mesh configuration. It needs no values, since ambit reads the same ConfigMap.
type Mesh struct {
	Object             string   `json:"object"`
	TrustDomain        string   `json:"trustDomain"`
	TrustDomainAliases []string `json:"trustDomainAliases,omitempty"`
	RootNamespace      string   `json:"rootNamespace"`
	DiscoverySelectors []string `json:"discoverySelectors,omitempty"`
}

// Values are those of deploy/chart. What is left out keeps the chart's default.
type Values struct {
	Platform string `json:"platform,omitempty"`
	Mesh     struct {
		SystemNamespace   string   `json:"systemNamespace,omitempty"`
		Revision          string   `json:"revision,omitempty"`
		ClusterID         string   `json:"clusterID,omitempty"`
		ClusterDomain     string   `json:"clusterDomain,omitempty"`
		ExcludeNamespaces []string `json:"excludeNamespaces,omitzero"`
		DNSCapture        *bool    `json:"dnsCapture,omitempty"`
		IPv6              *bool    `json:"ipv6,omitempty"`
	} `json:"mesh,omitzero"`
	Multicluster struct {
		Enabled bool `json:"enabled,omitempty"`
	} `json:"multicluster,omitzero"`
	TLS struct {
		SecretName    string `json:"secretName,omitempty"`
		CreateRoot    *bool  `json:"createRoot,omitempty"`
		RootConfigMap string `json:"rootConfigMap,omitempty"`
	} `json:"tls,omitzero"`
	Accounts struct {
		Ztunnel   []string `json:"ztunnel,omitempty"`
		Audiences []string `json:"audiences,omitempty"`
	} `json:"accounts,omitzero"`
	Agent struct {
		CNIConfDir     string                 `json:"cniConfDir,omitempty"`
		CNIBinDir      string                 `json:"cniBinDir,omitempty"`
		CNINetnsDir    string                 `json:"cniNetnsDir,omitempty"`
		Chained        *bool                  `json:"chained,omitempty"`
		Repair         string                 `json:"repair,omitempty"`
		NodeSelector   map[string]string      `json:"nodeSelector,omitempty"`
		Affinity       *corev1.Affinity       `json:"affinity,omitempty"`
		Tolerations    []corev1.Toleration    `json:"tolerations,omitempty"`
		SELinuxOptions *corev1.SELinuxOptions `json:"seLinuxOptions,omitempty"`
	} `json:"agent,omitzero"`
}

// WriteValues writes the values as YAML, with the rest of the report in comments.
func (r *Report) WriteValues(w io.Writer) error {
	var p cmdutil.Page // it keeps each comment on its line
	if r.Istio == nil {
		p.Line("# No Istio was found, so there is nothing to carry over. These values are for a new mesh.")
	} else {
		r.describe(&p)
	}
	values, err := yaml.Marshal(r.Values)
	if err != nil {
		return err
	}
	p.Write(values)
	for _, f := range r.Findings {
		p.Gap()
		p.Line("# %s (%s)", f.Object, f.Code)
		p.Line("#   %s", f.Effect)
		p.Line("#   Fix: %s", f.Fix)
	}
	_, err = p.WriteTo(w)
	return err
}

func (r *Report) describe(p *cmdutil.Page) {
	istio := r.Istio
	row := func(name, text string) { p.Line("#   %-11s%s", name, text) }
	component := func(name string, c Component) {
		row(name, fmt.Sprintf("%s, version %s", c.Object, cmp.Or(c.Version, "unknown")))
	}
	p.Line("# Values for ambit's chart that match this Istio:")
	if istio.Istiod != nil {
		component("istiod", *istio.Istiod)
		row("revision", istio.Revision)
	}
	for _, z := range istio.Ztunnels {
		component("ztunnel", z)
	}
	if istio.CNI != nil {
		component("istio-cni", *istio.CNI)
	}
	if m := istio.Mesh; m != nil {
		row("mesh", fmt.Sprintf("%s, trust domain %s, root namespace %s", m.Object, m.TrustDomain, cmp.Or(m.RootNamespace, "none")))
	}
	row("CA", cmp.Or(istio.CA, "unknown"))
	p.Line("# To check its policies and services: %s", strings.Join(r.checkCommand(), " "))
}

// checkCommand returns the "ambit check" that reads the cluster as these values would.
func (r *Report) checkCommand() []string {
	command := []string{"ambit", "check"}
	add := func(flag, value, standard string) {
		if value != "" && value != standard {
			command = append(command, flag, value)
		}
	}
	mesh := r.Values.Mesh
	add("--system-namespace", mesh.SystemNamespace, "istio-system")
	add("--revision", mesh.Revision, "")
	if mesh.ExcludeNamespaces != nil && strings.Join(mesh.ExcludeNamespaces, ",") != "kube-system" {
		command = append(command, "--exclude-namespaces="+strings.Join(mesh.ExcludeNamespaces, ","))
	}
	oldest := ztunnel.Newest
	for _, z := range r.Istio.Ztunnels {
		oldest = min(oldest, ztunnel.ReleaseOf(z.Version))
	}
	add("--ztunnel-version", oldest.String(), ztunnel.Newest.String())
	return command
}
