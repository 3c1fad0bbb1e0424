package cmdutil

import "k8s.io/client-go/rest"

// KubeContext loads one context of a kubeconfig, or of the default ones for "".
func KubeContext(kubeconfig, context string) (*rest.Config, error) {
	return (&KubeFlags{kubeconfig: kubeconfig, context: context}).Config()
}
