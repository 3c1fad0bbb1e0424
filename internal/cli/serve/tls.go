package serve

import (
	"errors"
	"net"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/replica/ca"
	"github.com/ambit-mesh/ambit/server"
)

// clusterFlags are those of serve that need more of a cluster than a watch:
// the TLS port, the CA and balancing.
type clusterFlags struct {
	tls                       replica.TLSConfig
	ztunnels, agents, readers []string
	balance                   bool
	group                     string
}

func (p *clusterFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&p.tls.Addr, "tls-addr", "", "serve xDS over TLS on `HOST:PORT`, to callers with a service-account token")
	flags.StringVar(&p.tls.CertFile, "tls-cert-file", "", "PEM `FILE` with the serving certificate and its intermediates; reloaded as it changes")
	flags.StringVar(&p.tls.KeyFile, "tls-key-file", "", "PEM `FILE` with the key of --tls-cert-file")
	flags.BoolVar(&p.tls.CA, "ca", false, "be the mesh's certificate authority on --tls-addr, and issue the serving certificate")
	flags.StringVar(&p.tls.RootsConfigMap, "ca-root-configmap", ca.DefaultRootsConfigMap, "`NAME` of the ConfigMap in which --ca publishes the roots, as Istio's trustBundleName")
	flags.StringSliceVar(&p.tls.Hosts, "tls-hosts", nil, "DNS `NAMES` and IPs in the certificate that --ca issues (default ambit.SYSTEM-NAMESPACE.svc)")
	flags.StringSliceVar(&p.tls.Audiences, "token-audiences", []string{"istio-ca"}, "`AUDIENCES` of which a caller's token must have one")
	flags.StringSliceVar(&p.ztunnels, "ztunnel-accounts", []string{"istio-system/ztunnel"}, "service `ACCOUNTS` of ztunnel, as NAMESPACE/NAME")
	flags.StringSliceVar(&p.agents, "agent-accounts", []string{"istio-system/ambit-agent"}, "service `ACCOUNTS` of the node agent, as NAMESPACE/NAME")
	flags.StringSliceVar(&p.readers, "reader-accounts", nil, "service `ACCOUNTS` that may read everything, as NAMESPACE/NAME")
	flags.BoolVar(&p.balance, "balance", false, "even out streams with the other replicas, and hand them over when unready, through Leases in the system namespace")
	flags.StringVar(&p.group, "balance-group", "ambit", "`NAME` shared by the replicas behind one Service")
}

// apply checks the flags and completes config with them.
func (p *clusterFlags) apply(cmd *cobra.Command, source *sourceFlags, config *replica.Config) (err error) {
	if err := p.validate(cmd, source.manifests != ""); err != nil {
		return err
	}
	if p.tls.Addr == "" && !p.balance {
		return nil
	}
	config.TLS = p.tls
	if config.TLS.Accounts, err = p.accounts(); err != nil {
		return err
	}
	if len(p.tls.Hosts) == 0 {
		config.TLS.Hosts = []string{"ambit." + source.Pushgen.SystemNamespace + ".svc"}
	}
	if p.balance {
		config.Balance.Group = p.group
	}
	if config.Cluster, err = source.Config(); errors.Is(err, cmdutil.ErrNoCluster) {
		return cmdutil.Usagef("--tls-addr and --balance need a cluster, and %w", err)
	}
	return err
}

func (p *clusterFlags) validate(cmd *cobra.Command, manifests bool) error {
	t := p.tls
	switch {
	case manifests && t.CA:
		return cmdutil.Usagef("--ca keeps its key in a cluster, so it cannot go with --manifests")
	case manifests && t.Addr != "":
		return cmdutil.Usagef("--tls-addr needs a cluster to review tokens, so it cannot go with --manifests")
	case manifests && p.balance:
		return cmdutil.Usagef("--balance keeps Leases in a cluster, so it cannot go with --manifests")
	case t.CA && t.Addr == "":
		return cmdutil.Usagef("--ca needs --tls-addr")
	case t.CA && t.CertFile+t.KeyFile != "":
		return cmdutil.Usagef("--ca issues the serving certificate, so it cannot go with --tls-cert-file or --tls-key-file")
	case (t.CertFile == "") != (t.KeyFile == ""):
		return cmdutil.Usagef("--tls-cert-file and --tls-key-file must be given together")
	case t.Addr != "" && !t.CA && t.CertFile == "":
		return cmdutil.Usagef("--tls-addr needs a certificate: give --tls-cert-file and --tls-key-file, or --ca")
	case len(t.Hosts) > 0 && !t.CA:
		return cmdutil.Usagef("--tls-hosts needs --ca")
	case cmd.Flag("ca-root-configmap").Changed && !t.CA:
		return cmdutil.Usagef("--ca-root-configmap needs --ca")
	case len(validation.IsDNS1123Subdomain(t.RootsConfigMap)) > 0:
		return cmdutil.Usagef("--ca-root-configmap %q is not the name of a ConfigMap", t.RootsConfigMap)
	case len(t.Audiences) == 0 || slices.Contains(t.Audiences, ""):
		return cmdutil.Usagef("--token-audiences needs at least one audience, and none may be empty")
	case cmd.Flag("balance-group").Changed && !p.balance:
		return cmdutil.Usagef("--balance-group needs --balance")
	case len(validation.IsDNS1123Label(p.group)) > 0:
		return cmdutil.Usagef("--balance-group %q is not a DNS label such as ambit", p.group)
	}
	for _, name := range []string{"tls-cert-file", "token-audiences", "ztunnel-accounts", "agent-accounts", "reader-accounts"} {
		if t.Addr == "" && cmd.Flag(name).Changed {
			return cmdutil.Usagef("--%s needs --tls-addr", name)
		}
	}
	for _, host := range t.Hosts {
		if net.ParseIP(host) == nil && len(validation.IsDNS1123Subdomain(strings.TrimPrefix(host, "*."))) > 0 {
			return cmdutil.Usagef("--tls-hosts: %q is neither a DNS name nor an IP address", host)
		}
	}
	return cmdutil.ValidateAddrs(cmd, "tls-addr")
}

func (p *clusterFlags) accounts() (map[string]server.Role, error) {
	roles, listedIn := map[string]server.Role{}, map[string]string{}
	for _, list := range []struct {
		flag     string
		role     server.Role
		accounts []string
	}{
		{"--ztunnel-accounts", server.Proxy, p.ztunnels},
		{"--agent-accounts", server.Agent, p.agents},
		{"--reader-accounts", server.Reader, p.readers},
	} {
		for _, account := range list.accounts {
			namespace, name, _ := strings.Cut(account, "/")
			if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
				return nil, cmdutil.Usagef("%s: %q is not NAMESPACE/NAME", list.flag, account)
			}
			if other := listedIn[account]; other != "" && other != list.flag {
				return nil, cmdutil.Usagef("%s is in both %s and %s; an account has one role", account, other, list.flag)
			}
			roles[account], listedIn[account] = list.role, list.flag
		}
	}
	return roles, nil
}
