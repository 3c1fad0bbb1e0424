// Package agent is the node agent's command: both "ambit agent" and the program ambit-agent.
package agent

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/agent"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/enrollflags"
)

// NewCommand returns the command. path is what a user types to run it.
func NewCommand(path string) *cobra.Command {
	cmd := agentCommand(&cobra.Command{
		Use:   strings.TrimPrefix(path, "ambit "),
		Short: "Capture the traffic of a node's pods, in place of istio-cni",
		Example: `  # As root on a node, installing the plugin too
  ` + path + ` --node worker-1 --cni-conf-dir /etc/cni/net.d --cni-bin-dir /opt/cni/bin

  # What it has found there
  curl localhost:15016/pods`,
	}, false, func(cmd *cobra.Command, c agent.Config) error {
		if os.Getenv("GOGC") == "" {
			defer debug.SetGCPercent(debug.SetGCPercent(25)) // its heap is small, and is on every node
		}
		return agent.Run(cmd.Context(), c)
	})

	var handBack bool
	cleanup := agentCommand(&cobra.Command{
		Use:   "cleanup",
		Short: "Take ambit off a node whose agent has stopped; run it there, as root",
		Example: `  # Remove the plugin, with the copy of this program that the agent keeps on the node
  /var/lib/ambit/ambit-agent cleanup

  # Take the ambient pods out of the mesh too, which needs the API server
  ` + path + ` cleanup --kubeconfig admin.conf

  # The same, once istio-cni runs there, with no pod left uncaptured
  ` + path + ` cleanup --hand-back --kubeconfig admin.conf`,
	}, true, func(cmd *cobra.Command, c agent.Config) error { return agent.Cleanup(cmd.Context(), c, handBack) })
	cleanup.Flags().BoolVar(&handBack, "hand-back", false, "leave captured, and list, the ambient pods that do not have istio-cni's rules yet")
	cmd.AddCommand(cleanup, &cobra.Command{
		Use:    "fallback STATE-DIR SOCKET",
		Short:  "Answer one call of the plugin's while the agent is down",
		Hidden: true,
		Args:   cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return agent.Fallback(cmd.Context(), args[0], args[1], cmd.InOrStdin(), cmd.OutOrStdout())
		},
	})
	cmd.CompletionOptions.DisableDefaultCmd = true
	return cmd
}

type agentFlags struct {
	agent.Config
	kube      cmdutil.KubeFlags
	logs      cmdutil.LogFlags
	daemonSet string
	// cleanup does without a cluster, and finds the node's name and the socket in the agent's record.
	cleanup bool
}

func agentCommand(cmd *cobra.Command, cleanup bool, run func(*cobra.Command, agent.Config) error) *cobra.Command {
	f := agentFlags{cleanup: cleanup}
	f.add(cmd)
	cmd.Args = cmdutil.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := f.complete(cmd); err != nil {
			return err
		}
		if f.Kube, err = f.kube.Config(); cleanup && errors.Is(err, cmdutil.ErrNoCluster) {
			f.Kube = &rest.Config{Host: "https://no-cluster.invalid", Transport: noCluster{}}
		} else if err != nil {
			return err
		}
		if cleanup && !cmd.Flag("socket").Changed {
			f.Socket = ""
		}
		f.Log = f.logs.Logger(cmd)
		return run(cmd, f.Config)
	}
	return cmd
}

// noCluster fails each request, so that only what needs the API server is left undone.
type noCluster struct{}

func (noCluster) RoundTrip(*http.Request) (*http.Response, error) { return nil, cmdutil.ErrNoCluster }

func (f *agentFlags) add(cmd *cobra.Command) {
	cmdutil.AddServerFlags(cmd, &f.Server)
	enrollflags.Add(cmd, &f.Enrollment)
	f.kube.Add(cmd)
	f.logs.Add(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.Node, "node", "", "`NAME` of this node (default: $NODE_NAME)")
	flags.StringVar(&f.Reader.SystemNamespace, "system-namespace", "istio-system", "`NAMESPACE` that holds the mesh ConfigMap")
	flags.StringVar(&f.Reader.Revision, "revision", "", "read the mesh ConfigMap of the Istio revision `NAME`")
	flags.BoolVar(&f.Reader.RequireMesh, "require-mesh-config", false, "never take a missing mesh ConfigMap for the default configuration")
	flags.StringVar(&f.Socket, "socket", agent.DefaultSocket, "listen for the CNI plugin at `PATH`, which must be the same on the host")
	flags.StringVar(&f.ZDSSocket, "zds-socket", "/var/run/ztunnel/ztunnel.sock", "listen for ztunnel at `PATH`")
	flags.StringVar(&f.StateDir, "state-dir", "/var/lib/ambit", "keep records in `DIR`, which must be the same on the host and outlive a reboot")
	flags.StringVar(&f.Proc, "proc", "/proc", "`DIR` where the host's /proc is mounted")
	flags.StringVar(&f.HostRoot, "host-root", "/", "`DIR` to put before the runtime's paths of network namespaces")
	flags.StringVar(&f.CNIConfDir, "cni-conf-dir", "", "keep the plugin in the CNI configuration in `DIR`; needs --cni-bin-dir")
	flags.StringVar(&f.CNIBinDir, "cni-bin-dir", "", "copy the plugin to `DIR`; needs --cni-conf-dir")
	flags.BoolVar(&f.CNIOwnFile, "cni-own-file", true, "add the plugin to a copy of the primary CNI's file, which a rewrite cannot drop it from, wherever a copy can work; false edits the file itself")
	flags.StringVar(&f.CNINetwork, "cni-network", "", "join no chain, and keep the plugin in --cni-conf-dir as the Multus network `NAME`")
	flags.StringVar(&f.CNIBinary, "cni-binary", "", "the plugin's `FILE` (default: ambit-cni beside this program)")
	cmdutil.AddDurationFlag(cmd, &f.Resync, "resync", 5*time.Second, "check every pod against the kernel this often")
	f.Repair = "in-place"
	flags.Var(cmdutil.Choice(&f.Repair, "in-place", "label", "delete", "off"), "repair",
		"`ACTION` for a pod that started without capture: in-place, label, delete or off")
	flags.StringVar(&f.daemonSet, "daemonset", "", "keep a copy of this program on the node and, on SIGTERM, clean the node up if the DaemonSet `NAMESPACE/NAME` or its namespace is gone or being deleted, or it selects other nodes")
	flags.StringVar(&f.PluginAccount, "plugin-account", "", "keep on the node a token of the service account `NAME`, in the DaemonSet's namespace, to tell about new pods while the agent is down")
	flags.StringVar(&f.HTTPAddr, "http-addr", "127.0.0.1:15016", "serve /pods, health and metrics on `HOST:PORT`; empty turns it off")
	flags.StringVar(&f.HealthAddr, "health-addr", "", "serve only health and metrics on `HOST:PORT`")
}

// complete checks the flags, and fills in what follows from them.
func (f *agentFlags) complete(cmd *cobra.Command) error {
	if !cmd.Flag("node").Changed {
		f.Node = os.Getenv("NODE_NAME")
	}
	f.DaemonSetNamespace, f.DaemonSetName, _ = strings.Cut(f.daemonSet, "/")
	switch {
	case f.Node == "" && !f.cleanup:
		return cmdutil.Usagef("the node has no name: give --node NAME or set NODE_NAME")
	case f.Node != "" && len(validation.IsDNS1123Subdomain(f.Node)) > 0:
		return cmdutil.Usagef("--node %q is not the name of a node", f.Node)
	case f.Resync == 0:
		return cmdutil.Usagef("--resync must be above zero")
	case (f.CNIConfDir == "") != (f.CNIBinDir == ""):
		return cmdutil.Usagef("give both --cni-conf-dir and --cni-bin-dir, or neither")
	case f.CNIOwnFile && cmd.Flag("cni-own-file").Changed && f.CNIConfDir == "":
		return cmdutil.Usagef("--cni-own-file needs --cni-conf-dir")
	case f.PluginAccount != "" && (f.daemonSet == "" || f.CNIConfDir == "") && !f.cleanup:
		return cmdutil.Usagef("--plugin-account needs --daemonset and --cni-conf-dir")
	case f.CNINetwork != "" && f.CNIConfDir == "":
		return cmdutil.Usagef("--cni-network needs --cni-conf-dir")
	case f.daemonSet != "" && len(validation.IsDNS1123Label(f.DaemonSetNamespace))+len(validation.IsDNS1123Subdomain(f.DaemonSetName)) > 0:
		return cmdutil.Usagef("--daemonset %q is not NAMESPACE/NAME", f.daemonSet)
	}
	if err := enrollflags.Validate(f.Reader, f.Enrollment); err != nil {
		return err
	}
	if _, err := cmdutil.NewClient(f.Server, "--server"); err != nil {
		return err
	}
	return errors.Join(cmdutil.ValidateAddrs(cmd, "http-addr", "health-addr"), f.completePaths())
}

// completePaths makes them absolute, since the plugin is told some of them.
func (f *agentFlags) completePaths() (err error) {
	if f.CNIBinary == "" && f.CNIBinDir != "" {
		self, err := os.Executable()
		if err != nil {
			return fmt.Errorf("find ambit-cni, or give --cni-binary: %w", err)
		}
		f.CNIBinary = filepath.Join(filepath.Dir(self), "ambit-cni")
	}
	if f.CNIConfDir != "" {
		conf, confErr := filepath.Abs(f.CNIConfDir)
		bin, binErr := filepath.Abs(f.CNIBinDir)
		if f.CNIConfDir, f.CNIBinDir, err = conf, bin, errors.Join(confErr, binErr); err != nil {
			return err
		}
	}
	for _, flag := range []struct {
		name string
		path *string
	}{{"socket", &f.Socket}, {"zds-socket", &f.ZDSSocket}, {"state-dir", &f.StateDir}, {"proc", &f.Proc}, {"host-root", &f.HostRoot}} {
		if *flag.path == "" {
			return cmdutil.Usagef("--%s is empty", flag.name)
		}
		if *flag.path, err = filepath.Abs(*flag.path); err != nil {
			return err
		}
	}
	return nil
}
