package main

import (
	"bufio"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ambit-mesh/ambit/internal/lab/cluster"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
)

// TestMain is the command itself, when a test runs this program again.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_MAIN") == "" {
		m.Run()
	} else if err := run(nil); err != nil {
		os.Stderr.WriteString(err.Error())
		os.Exit(1)
	}
}

func TestItSaysWhatAMachineLacks(t *testing.T) {
	cmd := exec.Command(os.Args[0])
	cmd.Env = []string{"RUN_MAIN=true", "PATH=" + t.TempDir()}
	out, err := cmd.CombinedOutput()
	if err == nil || !strings.Contains(string(out), "runc is missing") {
		t.Errorf("got %v, %q; want a failure that names runc", err, out)
	}
}

func TestAClusterEndsWithItsParentAndLeavesTheMachineUnchanged(t *testing.T) {
	if os.Getenv("E2E") != "true" {
		t.Skip("`make e2e` runs it")
	}
	before := cluster.HostSettings()
	parent := exec.Command("sh", "-c", `"$0" & wait`, os.Args[0])
	parent.Env, parent.Stderr = append(os.Environ(), "RUN_MAIN=true"), os.Stderr
	stdout, err := parent.StdoutPipe()
	if err = errors.Join(err, parent.Start()); err != nil {
		t.Fatal(err)
	}
	stop := func() { _, _ = parent.Process.Kill(), parent.Wait() } // it may have been stopped
	defer stop()
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	kubeconfig, ok := strings.CutPrefix(strings.TrimSpace(line), "export KUBECONFIG=")
	if !ok {
		t.Fatalf("it printed %q, want a kubeconfig", line)
	}
	nodes, err := exec.Command(kubetest.Binary(t, "kubectl"), "--kubeconfig", kubeconfig, "--cache-dir", t.TempDir(), "get", "nodes", "-o", "name").CombinedOutput()
	if string(nodes) != "node/node-1\nnode/node-2\n" {
		t.Errorf("kubectl, outside the cluster, printed %q, %v; want two nodes", nodes, err)
	}

	// Every process of the cluster is in one of its cgroups, and a cgroup with a process cannot be removed.
	dir := filepath.Dir(filepath.Dir(kubeconfig))
	remains := func() (paths []string) {
		_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error { // others' cgroups come and go
			if filepath.Base(path) == filepath.Base(dir) {
				paths = append(paths, path)
			}
			return nil
		})
		if _, err := os.Stat(dir); err == nil {
			paths = append(paths, dir)
		}
		return paths
	}
	if paths := remains(); len(paths) < 2 || !slices.Contains(paths, dir) {
		t.Fatalf("a running cluster has %q, want cgroups and a folder", paths)
	}
	stop()
	for deadline := time.Now().Add(cluster.StartTimeout); len(remains()) > 0; time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it left %q", remains())
		}
	}
	if diff := cmp.Diff(before, cluster.HostSettings()); diff != "" {
		t.Errorf("the machine's settings (-before +after):\n%s", diff)
	}
}
