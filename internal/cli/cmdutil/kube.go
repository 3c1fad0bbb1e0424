package cmdutil

import (
	"fmt"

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
}

// Config loads the chosen cluster. It returns ErrNoCluster if there is none.
func (k *KubeFlags) Config() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = k.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: k.context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, ErrNoCluster
	} else if err != nil {
		return nil, fmt.Errorf("cannot read the kubeconfig: %w", err)
	}
	config.UserAgent = "ambit/" + version.String()
	return config, nil
}

// ErrNoCluster means that there is no kubeconfig, and this is not a pod.
var ErrNoCluster = fmt.Errorf("no cluster is configured: give --kubeconfig FILE or set %s", clientcmd.RecommendedConfigPathEnvVar)
