// Command ambit-agent is "ambit agent" without the rest of ambit, to run on every node.
package main

import (
	"runtime"

	_ "k8s.io/client-go/plugin/pkg/client/auth" // a kubeconfig may name any auth provider that kubectl has

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/cli/agent"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

func main() {
	runtime.MemProfileRate = 0 // nothing serves the profile, and its samples stay in memory
	kubeapi.RedirectKlog()
	cmdutil.Main(agent.NewCommand("ambit-agent"))
}
