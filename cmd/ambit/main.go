// Command ambit is the config distribution server for an Istio ambient mesh, and its tools.
package main

import (
	"os"
	"path/filepath"

	_ "k8s.io/client-go/plugin/pkg/client/auth" // a kubeconfig may name any auth provider that kubectl has

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/cli"
	"github.com/ambit-mesh/ambit/internal/cli/agent"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

func main() {
	kubeapi.RedirectKlog()
	root := cli.NewCommand()
	// "ambit agent" puts itself on the node under that name.
	if filepath.Base(os.Args[0]) == "ambit-agent" {
		root = agent.NewCommand("ambit-agent")
	}
	os.Args = append(os.Args[:1:1], cli.AdaptToName(root, os.Args[0], os.Args[1:])...)
	cmdutil.Main(root)
}
