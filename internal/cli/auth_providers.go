package cli

import (
	// A kubeconfig may name any auth provider that kubectl has, such as oidc.
	_ "k8s.io/client-go/plugin/pkg/client/auth"
)
