package cluster

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"text/template"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ambit-mesh/ambit/internal/lab/apiserver"
	"github.com/ambit-mesh/ambit/internal/lab/child"
	"github.com/ambit-mesh/ambit/internal/lab/image"
)

// nodeFiles are templates of what a node's disk starts with.
//
//go:embed node
var nodeFiles embed.FS

const (
	pauseImage = "registry.test/pause:1"
	nodePath   = "PATH=/opt/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// A Node is a set of namespaces, with a folder for its root file system.
type Node struct {
	Name, IP, PodCIDR string

	cluster *Cluster
	cgroups cgroups
	init    *child.Process
}

// Path returns where this program finds a file of the node's disk, such as /etc/cni/net.d,
// even while the node is off. /run is not on the disk: use Command.
func (n *Node) Path(path string) string { return filepath.Join(n.cluster.dir, n.Name, path) }

// Command returns a command that runs on the node, as root. The node has this machine's /usr.
func (n *Node) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "nsenter", append([]string{"--target", strconv.Itoa(n.init.PID()),
		"--mount", "--net", "--pid", "--uts", "--ipc", name}, args...)...)
	cmd.Env = []string{nodePath}
	return cmd
}

// newNode writes a node's disk.
func (c *Cluster) newNode(number int) (*Node, error) {
	n := &Node{Name: fmt.Sprint("node-", number), IP: fmt.Sprint("10.200.0.", 10+number), PodCIDR: fmt.Sprintf("10.244.%d.0/24", number), cluster: c}
	n.cgroups = inside.cgroups.below(n.Name)
	plugins, err := cniPlugins()
	if err != nil {
		return nil, err
	}
	programs := map[string]string{}
	for _, name := range nodePrograms {
		if programs["opt/bin/"+name], err = apiserver.Find(name); err != nil {
			return nil, err
		}
	}
	for _, name := range []string{"ptp", "host-local", "loopback"} {
		programs["opt/cni/bin/"+name] = filepath.Join(plugins, name)
	}
	values := struct {
		*Node
		Gateway, PauseImage        string
		Programs, Sysctls, Cgroups map[string]string
	}{n, GatewayIP, pauseImage, programs, kubeletSysctls, n.cgroups}
	err = fs.WalkDir(nodeFiles, "node", func(name string, entry fs.DirEntry, err error) error {
		path := n.Path(strings.TrimPrefix(name, "node"))
		if err != nil || entry.IsDir() {
			return errors.Join(err, os.Mkdir(path, 0o755))
		}
		var text bytes.Buffer
		if err := template.Must(template.ParseFS(nodeFiles, name)).Execute(&text, values); err != nil {
			return err
		}
		return os.WriteFile(path, text.Bytes(), 0o644)
	})
	if err != nil {
		return nil, err
	}
	return n, errors.Join(apiserver.WriteKubeconfig(n.Path("etc/kubernetes/kubeconfig"), c.Config()), writePauseImage(n.Path("pause.tar")))
}

// writePauseImage makes the image that holds a pod's namespaces.
func writePauseImage(path string) error {
	sleep, err := exec.LookPath("sleep")
	if err != nil {
		return err
	}
	img, err := image.FromPrograms(v1.Config{Entrypoint: []string{"/bin/sleep", "infinity"}}, map[string]string{"/bin/sleep": sleep})
	if err != nil {
		return err
	}
	return image.Save(path, img, pauseImage)
}

// Boot starts a node that is off, and waits until kubelet reports it ready.
func (n *Node) Boot(ctx context.Context) (err error) {
	if n.init != nil {
		return fmt.Errorf("%s is already running", n.Name)
	}
	if err := n.cgroups.create(); err != nil {
		return err
	}
	bootID := uuid.NewString()
	cmd := exec.Command("bash", n.Path("boot.sh"))
	cmd.Dir, cmd.Env = n.Path("/"), []string{nodePath, "BOOT_ID=" + bootID}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC}
	if n.init, err = child.Start(cmd, n.cluster.path(n.Name+".log")); err != nil {
		return err
	}
	// The hardware address stays the same, so that its neighbours find a node again at once.
	err = ip(fmt.Sprintf("link add %s type veth peer name eth0 address 02:00:00:00:00:%s netns %d", n.Name, n.IP[len(n.IP)-2:], n.init.PID()),
		"link set "+n.Name+" master lan up", "route replace "+n.PodCIDR+" via "+n.IP)
	if err != nil {
		return err
	}
	return n.init.Await(ctx, func(ctx context.Context) error {
		object, err := n.cluster.Dynamic().Resource(corev1.SchemeGroupVersion.WithResource("nodes")).Get(ctx, n.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		var node corev1.Node
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &node); err != nil {
			return err
		}
		if node.Status.NodeInfo.BootID != bootID || !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			return fmt.Errorf("%s is not ready", n.Name)
		}
		return nil
	})
}

// PowerOff kills every process of the node at once. Only its disk remains.
func (n *Node) PowerOff() error {
	if n.init != nil {
		n.init.Stop()
		n.init = nil
		_ = ip("link delete " + n.Name) // the kernel does it too, but in its own time
	}
	return n.cgroups.remove()
}

func (n *Node) load(ctx context.Context, archive string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	cmd := n.Command(ctx, "ctr", "--namespace=k8s.io", "images", "import", "-")
	cmd.Stdin = file
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("import %s on %s: %w: %s", archive, n.Name, err, out)
	}
	return nil
}
