// Package meshflags has the flags that a server and its agents must be given alike.
package meshflags

import (
	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/pushgen/enroll"
)

// AddEnrollment adds the settings that decide which pods are captured.
func AddEnrollment(cmd *cobra.Command, c *enroll.Config) {
	flags, defaults := cmd.Flags(), enroll.DefaultConfig()
	flags.StringSliceVar(&c.ExcludeNamespaces, "exclude-namespaces", defaults.ExcludeNamespaces, "`NAMESPACES` whose pods are never captured")
	flags.StringSliceVar(&c.SandboxedHandlers, "sandboxed-handlers", defaults.SandboxedHandlers, "`PATTERNS` of runtime handlers whose pods cannot be captured")
	flags.BoolVar(&c.DNSCapture, "dns-capture", defaults.DNSCapture, "capture the DNS queries of ambient pods, unless a pod says otherwise")
	flags.BoolVar(&c.IPv6, "ipv6", defaults.IPv6, "capture the IPv6 traffic of ambient pods")
}
