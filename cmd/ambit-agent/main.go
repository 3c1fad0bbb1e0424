// Command ambit-agent is "ambit agent" without the rest of ambit, to run on every node.
package main

import (
	_ "k8s.io/client-go/plugin/pkg/client/auth" // a kubeconfig may name any auth provider that kubectl has

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/cli/agent"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

func main() {
	kubeapi.RedirectKlog()
	cmdutil.Main(agent.NewCommand("ambit-agent"))
}
