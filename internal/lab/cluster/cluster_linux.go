package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/lab/apiserver"
	"github.com/ambit-mesh/ambit/internal/lab/child"
)

// GatewayIP is where nodes and pods reach this program, the API server and DNS.
const GatewayIP = "10.200.0.1"

var apiAddr = netip.MustParseAddrPort(GatewayIP + ":6443")

// A Cluster is a control plane and two nodes.
type Cluster struct {
	// Server's Kubeconfig works for this program and its children.
	*apiserver.Server
	Nodes []*Node

	dir      string
	programs []*child.Process
}

// Start returns a cluster whose nodes are ready. The program must have called Enter, and can
// run one cluster at a time. ctx bounds only the start.
func Start(ctx context.Context) (_ *Cluster, err error) {
	if inside.cgroups == nil {
		return nil, errors.New("a cluster starts only after cluster.Enter")
	}
	c := &Cluster{}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Close())
		}
	}()
	if c.dir, err = os.MkdirTemp("", "cluster-"); err != nil {
		return nil, err
	}
	if err := c.startControlPlane(ctx); err != nil {
		return nil, err
	}
	for number := 1; number <= 2; number++ {
		node, err := c.newNode(number)
		if err != nil {
			return nil, err
		}
		c.Nodes = append(c.Nodes, node)
	}
	if err := apiserver.Each(c.Nodes, func(n *Node) error { return n.Boot(ctx) }); err != nil {
		return nil, err
	}
	// No pod can be created before its service account.
	return c, c.programs[0].Await(ctx, func(ctx context.Context) error {
		_, err := c.Dynamic().Resource(corev1.SchemeGroupVersion.WithResource("serviceaccounts")).Namespace("default").Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

func (c *Cluster) startControlPlane(ctx context.Context) (err error) {
	c.Server, err = apiserver.StartForCluster(ctx, &apiserver.ClusterOptions{Addr: apiAddr,
		Flags: []string{"--allow-privileged=false", "--kubelet-preferred-address-types=InternalIP",
			"--enable-aggregator-routing"}}) // the control plane has no kube-proxy to reach a webhook's Service
	if err != nil {
		return err
	}
	fromHost := c.Config()
	fromHost.Host = "https://" + inside.hostAddr
	corefile := fmt.Sprintf("cluster.local {\n bind %s\n errors\n kubernetes {\n  kubeconfig %s local\n }\n}\n",
		GatewayIP, c.Kubeconfig())
	err = errors.Join(apiserver.WriteKubeconfig(c.HostKubeconfig(), fromHost),
		os.WriteFile(c.path("ca.crt"), fromHost.CAData, 0o644), os.WriteFile(c.path("Corefile"), []byte(corefile), 0o644))
	if err != nil {
		return err
	}
	common := []string{"--kubeconfig=" + c.Kubeconfig(), "--leader-elect=false", "--secure-port=0"}
	return errors.Join(
		c.run("kube-controller-manager", append(common, "--root-ca-file="+c.path("ca.crt"), "--flex-volume-plugin-dir="+c.path("flex"),
			"--controllers=*,-serviceaccount-token-controller", "--kube-api-qps=200", "--kube-api-burst=400")...),
		c.run("kube-scheduler", common...),
		c.run("coredns", "-conf", c.path("Corefile")))
}

func (c *Cluster) run(name string, args ...string) error {
	path, err := apiserver.Find(name)
	if err != nil {
		return err
	}
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Env = c.dir, []string{"GOGC=200"}
	program, err := child.Start(cmd, c.path(name+".log"))
	if err == nil {
		c.programs = append(c.programs, program)
	}
	return err
}

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }

// Dir returns the folder with the logs and the nodes' files.
func (c *Cluster) Dir() string { return c.dir }

// HostKubeconfig returns the path of an administrator's kubeconfig for the machine's other programs.
func (c *Cluster) HostKubeconfig() string { return c.path("kubeconfig") }

// Load imports image archives on every node.
func (c *Cluster) Load(ctx context.Context, archives ...string) error {
	return apiserver.Each(c.Nodes, func(n *Node) error {
		for _, archive := range archives {
			if err := n.load(ctx, archive); err != nil {
				return err
			}
		}
		return nil
	})
}

// Close kills everything and removes its files.
func (c *Cluster) Close() (err error) {
	for _, node := range c.Nodes {
		err = errors.Join(err, node.PowerOff())
	}
	for _, program := range c.programs {
		program.Stop()
	}
	if c.Server != nil {
		c.Server.Close()
	}
	return errors.Join(err, os.RemoveAll(c.dir))
}

// StartTimeout is a generous limit for Start or Boot on a busy machine.
const StartTimeout = 5 * time.Minute
