// Command ambit is the config distribution server for an Istio ambient mesh, and its tools.
package main

import (
	_ "k8s.io/client-go/plugin/pkg/client/auth" // a kubeconfig may name any auth provider that kubectl has

	"github.com/ambit-mesh/ambit/internal/cli"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

func main() { cmdutil.Main(cli.NewCommand()) }
