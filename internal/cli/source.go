package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ambit-mesh/ambit/internal/base/version"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// kubeFlags choose a cluster as kubectl does.
type kubeFlags struct{ kubeconfig, context string }

func (k *kubeFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&k.kubeconfig, "kubeconfig", "", "kubeconfig `FILE` (default: $KUBECONFIG, ~/.kube/config, then the pod's own account)")
	cmd.Flags().StringVar(&k.context, "context", "", "kubeconfig context to use, by `NAME`")
}

func (k *kubeFlags) config() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = k.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: k.context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errNoCluster
	} else if err != nil {
		return nil, fmt.Errorf("cannot read the kubeconfig: %w", err)
	}
	config.UserAgent = "ambit/" + version.String()
	return config, nil
}

var errNoCluster = fmt.Errorf("no cluster is configured: give --kubeconfig FILE or set %s", clientcmd.RecommendedConfigPathEnvVar)

// sourceFlags say where objects come from, and how they are translated.
type sourceFlags struct {
	kubeFlags
	manifests string
	revision  string
	strict    bool
	needsMesh bool
	// inspect says that the command only reports, and serves nothing.
	inspect bool
	pushgen pushgen.Options
}

func (s *sourceFlags) add(cmd *cobra.Command) {
	s.kubeFlags.add(cmd)
	flags := cmd.Flags()
	flags.StringVar(&s.manifests, "manifests", "", "read the YAML or JSON file or folder at `PATH` instead of a cluster")
	cmd.MarkFlagsMutuallyExclusive("manifests", "kubeconfig")
	cmd.MarkFlagsMutuallyExclusive("manifests", "context")

	flags.StringVar(&s.revision, "revision", "", "act as the Istio revision `NAME`: read its mesh ConfigMap, and skip objects labelled for another that is installed (default: default)")
	flags.StringVar(&s.pushgen.ClusterID, "cluster-id", "Kubernetes", "cluster `ID`, as ztunnel and istiod are given it")
	flags.StringVar(&s.pushgen.ClusterDomain, "cluster-domain", "cluster.local", "DNS `DOMAIN` of the cluster's Services")
	flags.StringVar(&s.pushgen.SystemNamespace, "system-namespace", "istio-system", "`NAMESPACE` that holds the mesh ConfigMap and the network label")
	flags.BoolVar(&s.needsMesh, "require-mesh-config", false, "serve nothing until the mesh ConfigMap exists, instead of taking its absence for the defaults")
	flags.BoolVar(&s.strict, "strict-policy", true, "refuse what a policy forbids, even where istiod lets it in; false serves exactly what istiod serves")
	addEnrollmentFlags(cmd, &s.pushgen.Enrollment)
}

// addEnrollmentFlags adds the settings that decide which pods are captured.
func addEnrollmentFlags(cmd *cobra.Command, c *enroll.Config) {
	flags, defaults := cmd.Flags(), enroll.DefaultConfig()
	flags.StringSliceVar(&c.ExcludeNamespaces, "exclude-namespaces", defaults.ExcludeNamespaces, "`NAMESPACES` whose pods are never captured")
	flags.StringSliceVar(&c.SandboxedHandlers, "sandboxed-handlers", defaults.SandboxedHandlers, "`PATTERNS` of runtime handlers whose pods cannot be captured")
	flags.BoolVar(&c.DNSCapture, "dns-capture", defaults.DNSCapture, "capture the DNS queries of ambient pods, unless a pod says otherwise")
	flags.BoolVar(&c.IPv6, "ipv6", defaults.IPv6, "capture the IPv6 traffic of ambient pods")
}

// validate checks the flags, and completes s.pushgen from them.
func (s *sourceFlags) validate(cmd *cobra.Command) error {
	s.pushgen.MatchIstiod, s.inspect = !s.strict, cmd.Name() == "check"
	for _, name := range []string{"manifests", "kubeconfig", "cluster-id"} {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return usagef("--%s is empty", name)
		}
	}
	if strings.Contains(s.pushgen.ClusterID, "/") {
		return usagef("--cluster-id %q must not contain a slash", s.pushgen.ClusterID)
	}
	if problems := validation.IsDNS1123Subdomain(s.pushgen.ClusterDomain); len(problems) > 0 {
		return usagef("--cluster-domain %q is not a DNS name such as cluster.local", s.pushgen.ClusterDomain)
	}
	if problems := validation.IsDNS1123Label(s.pushgen.SystemNamespace); len(problems) > 0 {
		return usagef("--system-namespace %q is not the name of a namespace", s.pushgen.SystemNamespace)
	}
	if problems := validation.IsValidLabelValue(s.revision); len(problems) > 0 {
		return usagef("--revision %q cannot be the value of a label", s.revision)
	}
	if err := s.pushgen.Enrollment.Validate(); err != nil {
		return usageError{err}
	}
	return nil
}

// open returns a watcher of the source. opts is completed with its Reader.
func (s *sourceFlags) open(opts watcher.Options) (*watcher.Watcher, error) {
	opts.Reader = fact.Reader{SystemNamespace: s.pushgen.SystemNamespace, Revision: s.revision, MatchIstiod: s.pushgen.MatchIstiod, RequireMesh: s.needsMesh}
	opts.Inspect = s.inspect
	if s.manifests != "" {
		return watcher.NewManifests(s.manifests, opts)
	}
	config, err := s.config()
	if errors.Is(err, errNoCluster) {
		return nil, fmt.Errorf("%w, or give --manifests PATH", err)
	} else if err != nil {
		return nil, err
	}
	return watcher.NewKubernetes(config, opts)
}

// logFlags configure the log of a command that keeps running.
type logFlags struct{ level, format string }

func (l *logFlags) add(cmd *cobra.Command) {
	l.level, l.format = "info", "text"
	cmd.Flags().Var(choiceFlag{&l.level, []string{"debug", "info", "warn", "error"}}, "log-level", "least `LEVEL` to log: debug, info, warn or error")
	cmd.Flags().Var(choiceFlag{&l.format, []string{"text", "json"}}, "log-format", "log format: text or json")
}

// logger returns the log, and makes it the default so that client-go's goes there too.
func (l *logFlags) logger(cmd *cobra.Command) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(l.level)) // the flag admits only valid ones
	opts := &slog.HandlerOptions{Level: level}
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), opts))
	if l.format == "json" {
		log = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), opts))
	}
	slog.SetDefault(log)
	return log
}
