package node

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
)

// invocation runs our plugin alone, with only its two keys and these others.
func (n *node) invocation(command string, s *nodetest.Sandbox, keys string) *exec.Cmd {
	cmd := exec.Command(n.plugin)
	cmd.Stdin = strings.NewReader(fmt.Sprintf(`{"cniVersion": "1.1.0", "name": "pods", "type": "ambit-cni",
		"socket": %q, "exclude_namespaces": ["kube-system"]%s}`, n.Socket(), keys))
	var args []string
	for _, pair := range s.Conf.Args {
		args = append(args, pair[0]+"="+pair[1])
	}
	cmd.Env = []string{"CNI_COMMAND=" + command, "CNI_PATH=" + n.BinDir, "CNI_CONTAINERID=" + s.Conf.ContainerID,
		"CNI_NETNS=" + s.Conf.NetNS, "CNI_IFNAME=" + s.Conf.IfName, "CNI_ARGS=" + strings.Join(args, ";")}
	return cmd
}

func testOperations(t *testing.T, n *node) {
	program, err := elf.Open(n.plugin)
	must(t, err)
	defer program.Close()
	if libraries, _ := program.ImportedLibraries(); len(libraries) > 0 {
		t.Errorf("the plugin needs %v", libraries)
	}
	peer := n.up(nodetest.Script{})
	if info, err := os.Stat(n.Socket()); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v, %v; want it to be root's alone", info, err)
	}
	p, stale, outside := n.schedule("pod", inMesh).start(), n.schedule("stale", inMesh).start(), n.schedule("outside").start()
	run := func(command string, s *nodetest.Sandbox, keys string) string {
		t.Helper()
		out, err := n.invocation(command, s, keys).Output()
		if err != nil {
			t.Fatalf("%s: %v: %s", command, err, out)
		}
		return string(out)
	}
	const result = `{"cniVersion":"1.1.0", "ips":[{"address":"10.245.0.2/16"}], "unknown": 1.50}`
	if got := run("ADD", p.Sandbox, `, "prevResult": `+result); got != result {
		t.Errorf("ADD gave %s, want %s", got, result)
	}
	if got := run("VERSION", p.Sandbox, ""); !strings.Contains(got, `"0.3.1"`) || !strings.Contains(got, `"1.1.0"`) {
		t.Errorf("VERSION gave %s", got)
	}
	run("CHECK", p.Sandbox, "")
	run("GC", p.Sandbox, "")
	awaitProxies(t, peer, "pod", "stale")
	run("GC", p.Sandbox, fmt.Sprintf(`, "cni.dev/valid-attachments": [{"containerID": %q, "ifname": "eth0"}]`, p.Conf.ContainerID))
	awaitProxies(t, peer, "pod")
	wantCNIError(t, stale.Check(), types.ErrTryAgainLater, "no sandbox")

	// Some runtimes do not pass the UID on.
	nameless := n.schedule("nameless", inMesh)
	nameless.id.UID = ""
	nameless.start().wantTraffic(meshed)
	nameless.Stop(t)
	awaitProxies(t, peer, "pod")

	wrong := n.NewSandbox(t, n.schedule("wrong", inMesh).id)
	link := wrong.Conf.NetNS
	for path, text := range map[string]string{n.Path: "the node's own", n.tokenFile: "not a network namespace"} {
		must(t, errors.Join(os.Remove(link), os.Symlink(path, link)))
		if out, err := n.invocation("ADD", wrong, "").Output(); err == nil || !strings.Contains(string(out), text) {
			t.Errorf("ADD of %s gave %v and %s, want %q", path, err, out, text)
		}
	}
	wantTables(t, n.Netns, "ambit-host")

	must(t, syscall.Kill(n.agent.Pid(), syscall.SIGSTOP))
	run("DEL", p.Sandbox, "")
	n.agent.Signal(os.Kill)
	for _, command := range []string{"ADD", "CHECK", "DEL", "STATUS"} {
		run(command, outside.Sandbox, "")
	}
	must(t, os.WriteFile(n.Socket()+".outside.json", []byte(`{"version": 2}`), 0o600))
	outside.wantToWait("its version is 2")
}

func testVersions(t *testing.T, n *node) {
	n.up(nodetest.Script{})
	for i, version := range []string{"", "0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0"} {
		n.WriteConfig(t, strings.Replace(n.PrimaryConfig(), `"1.0.0"`, strconv.Quote(version), 1))
		await(t, "the chain's version", version, func() string { return n.Chain(t).CNIVersion })
		p := n.schedule(fmt.Sprint("pod-", i), inMesh).start()
		p.wantTraffic(meshed)
		if got := p.probe(); got != "app:8080" {
			t.Errorf("with version %q, a probe lands on %s", version, got)
		}
		if version >= "0.4.0" {
			must(t, p.Check())
		}
		p.Stop(t)
	}
}

func testCallsOutOfOrder(t *testing.T, n *node) {
	p := n.schedule("pod", inMesh).startWithoutPlugin()
	p.EndProcess(t)
	peer := n.up(nodetest.Script{})
	// call leaves out the variables that are named.
	call := func(command string, without ...string) error {
		cmd := n.invocation(command, p.Sandbox, "")
		cmd.Env = slices.DeleteFunc(cmd.Env, func(v string) bool { return slices.Contains(without, strings.Split(v, "=")[0]) })
		if out, err := cmd.Output(); err != nil {
			return fmt.Errorf("%s: %w: %s", command, err, out)
		}
		return nil
	}
	must(t, errors.Join(call("DEL"), call("ADD", "CNI_ARGS")))
	p.wantTraffic(unmeshed)
	for range 2 {
		if call("CHECK") == nil {
			t.Error("CHECK succeeds for a sandbox that is not attached")
		}
		must(t, errors.Join(call("ADD"), call("ADD"), call("CHECK")))
		p.wantTraffic(meshed)
		p.Run(t, "nft", "flush", "ruleset")
		must(t, call("CHECK"))
		p.wantTraffic(meshed)
		must(t, call("DEL", "CNI_ARGS", "CNI_NETNS"))
		awaitProxies(t, peer)
		must(t, call("DEL"))
	}
}
