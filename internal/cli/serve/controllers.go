package serve

import (
	"errors"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/replica/controllers"
)

// controllerFlags are those of serve that make it write to the cluster in istiod's place.
type controllerFlags struct {
	on, trustBundle bool
	ipv4, ipv6      string
}

func (f *controllerFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.on, "controllers", false, "write what istiod would: the addresses of ServiceEntries, status conditions and, with --ca, a renewed root and the CRL")
	flags.BoolVar(&f.trustBundle, "ca-trust-bundle", false, "with --ca and --controllers, publish the roots in a ClusterTrustBundle too")
	flags.StringVar(&f.ipv4, "entry-ipv4-range", controllers.DefaultIPv4.String(), "`CIDR` from which --controllers gives each host of a ServiceEntry an IPv4 address")
	flags.StringVar(&f.ipv6, "entry-ipv6-range", controllers.DefaultIPv6.String(), "`CIDR` from which --controllers gives each host of a ServiceEntry an IPv6 address")
}

// apply checks the flags and completes config with them.
func (f *controllerFlags) apply(cmd *cobra.Command, source *sourceFlags, config *replica.Config) (err error) {
	for _, r := range []struct {
		flag          string
		into, example *netip.Prefix
	}{
		{"entry-ipv4-range", &config.ControllerOptions.IPv4, &controllers.DefaultIPv4},
		{"entry-ipv6-range", &config.ControllerOptions.IPv6, &controllers.DefaultIPv6},
	} {
		flag := cmd.Flag(r.flag)
		prefix, err := netip.ParsePrefix(flag.Value.String())
		switch {
		case flag.Changed && !f.on:
			return cmdutil.Usagef("--%s needs --controllers", r.flag)
		case err != nil || prefix.IsSingleIP() || prefix.Addr().Is4In6() || prefix.Addr().Is4() != r.example.Addr().Is4():
			return cmdutil.Usagef("--%s %q is not a range such as %s", r.flag, flag.Value, r.example)
		}
		*r.into = prefix.Masked()
	}
	if config.TLS.TrustBundle = f.trustBundle; f.trustBundle && (!f.on || !config.TLS.CA) {
		return cmdutil.Usagef("--ca-trust-bundle needs --ca and --controllers")
	}
	if config.Controllers = f.on; !f.on {
		return nil
	} else if source.manifests != "" {
		return cmdutil.Usagef("--controllers writes to a cluster, so it cannot go with --manifests")
	}
	if config.Cluster, err = source.Config(); errors.Is(err, cmdutil.ErrNoCluster) {
		return cmdutil.Usagef("--controllers needs a cluster, and %w", err)
	}
	return err
}
