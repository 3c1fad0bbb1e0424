package netns_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/internal/lab/netns"
)

const (
	probeEnv    = "NETNS_TEST_PROBE"
	probeStatus = 7
)

func TestMain(m *testing.M) {
	if os.Getenv(probeEnv) == "" {
		os.Exit(m.Run())
	}
	if err := probe(); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	os.Exit(probeStatus)
}

// probe prints the namespace that it enters, once it has used loopback there.
func probe() error {
	if err := netns.Enter(); err != nil {
		return err
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer l.Close()
	conn, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		return err
	}
	defer conn.Close()
	id, err := os.Readlink("/proc/self/ns/net")
	fmt.Print(id)
	return err
}

func TestEnter(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), probeEnv+"=1")
	out, _ := cmd.Output() // the status is checked below
	if strings.Contains(string(out), "cannot make a network namespace") && os.Getenv("CI") != "true" {
		t.Skip(string(out))
	}
	own, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		t.Fatal(err)
	}
	if got := cmd.ProcessState.ExitCode(); got != probeStatus || !strings.HasPrefix(string(out), "net:") || string(out) == own {
		t.Errorf("got status %d and output %q, want %d and a namespace other than %s", got, out, probeStatus, own)
	}
}
