package cmdutil

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ambit-mesh/ambit/internal/base/version"
)

// KubeFlags choose a cluster as kubectl does.
type KubeFlags struct{ kubeconfig, context string }

// Add adds the flags to a command.
func (k *KubeFlags) Add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&k.kubeconfig, "kubeconfig", "", "kubeconfig `FILE` (default: $KUBECONFIG, ~/.kube/config, then the pod's own account)")
	cmd.Flags().StringVar(&k.context, "context", "", "kubeconfig context to use, by `NAME`")
	_ = cmd.RegisterFlagCompletionFunc("context", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		config, _ := k.loader().RawConfig() // one that cannot be read offers nothing
		return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
	})
}

func (k *KubeFlags) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = k.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: k.context})
}

// Context returns the name of the chosen context, or "" if no kubeconfig has it.
func (k *KubeFlags) Context() string {
	config, _ := k.loader().RawConfig() // Config reports the error
	if name := cmp.Or(k.context, config.CurrentContext); config.Contexts[name] != nil {
		return name
	}
	return ""
}

// Namespace returns the one in which kubectl would look for a bare name, or "" if
// there is no kubeconfig.
func (k *KubeFlags) Namespace() string {
	if k.Context() == "" {
		return ""
	}
	namespace, _, _ := k.loader().Namespace() // Config reports the error
	return namespace
}

// quotedInput matches the errors of client-go and its YAML reader that go on to quote a kubeconfig, tokens and keys included.
var quotedInput = regexp.MustCompile(`(?s)(?:(duplicate name ".*?") in list|(yaml: (?:invalid map key|cannot decode|unknown anchor))).*`)

// Config loads the chosen cluster. It returns ErrNoCluster if there is none.
func (k *KubeFlags) Config() (*rest.Config, error) {
	config, err := k.loader().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		if name := k.Context(); name != "" {
			return nil, fmt.Errorf("cannot read the kubeconfig: its context %q names a cluster that it lacks, or that has no server", name)
		}
		return nil, ErrNoCluster
	} else if err != nil {
		return nil, fmt.Errorf("cannot read the kubeconfig: %s", quotedInput.ReplaceAllString(err.Error(), "$1$2"))
	}
	config.UserAgent = "ambit/" + version.String()
	return config, nil
}

// ErrNoCluster means that there is no kubeconfig, and this is not a pod.
var ErrNoCluster = fmt.Errorf("no cluster is configured: give --kubeconfig FILE or set %s", clientcmd.RecommendedConfigPathEnvVar)
