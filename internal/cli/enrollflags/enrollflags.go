// Package enrollflags has the flags that a server and its agents must be given alike. It
// is apart from meshflags so that the agent links no watcher or translation.
package enrollflags

import (
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Add adds the settings that decide which pods are captured.
func Add(cmd *cobra.Command, c *enroll.Config) {
	flags, defaults := cmd.Flags(), enroll.DefaultConfig()
	flags.StringSliceVar(&c.ExcludeNamespaces, "exclude-namespaces", defaults.ExcludeNamespaces, "`NAMESPACES` whose pods are never captured")
	flags.StringSliceVar(&c.SandboxedHandlers, "sandboxed-handlers", defaults.SandboxedHandlers, "`PATTERNS` of runtime handlers whose pods cannot be captured")
	flags.BoolVar(&c.DNSCapture, "dns-capture", defaults.DNSCapture, "capture the DNS queries of ambient pods, unless a pod says otherwise")
	flags.BoolVar(&c.IPv6, "ipv6", defaults.IPv6, "capture the IPv6 traffic of ambient pods")
}

// Validate checks --system-namespace, --revision and the flags of Add.
func Validate(reader fact.Reader, c enroll.Config) error {
	if len(validation.IsDNS1123Label(reader.SystemNamespace)) > 0 {
		return cmdutil.Usagef("--system-namespace %q is not the name of a namespace", reader.SystemNamespace)
	}
	if len(validation.IsValidLabelValue(reader.Revision)) > 0 {
		return cmdutil.Usagef("--revision %q cannot be the value of a label", reader.Revision)
	}
	if err := c.Validate(); err != nil {
		return cmdutil.Usagef("%w", err)
	}
	return nil
}
