package locate_test

import (
	"errors"
	"net"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/cli/locate"
)

func TestThisMachineComesBeforeTheCluster(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	asked := 0
	opts := locate.Options{Local: l.Addr().String(), Cluster: func() (*rest.Config, error) {
		asked++
		return nil, errors.New("no cluster is configured")
	}}
	finder := locate.New(opts)
	if found, err := finder.Replicas(t.Context()); err != nil || len(found) != 1 || found[0].Name != opts.Local {
		t.Errorf("got %v and %v, want the local server", found, err)
	}
	if agents, err := finder.Agents(t.Context(), ""); err != nil || len(agents) > 0 || asked > 0 {
		t.Errorf("got the agents %v and %v after %d looks at the cluster, want none", agents, err, asked)
	}

	l.Close()
	want := "found no ambit server: nothing answers at " + opts.Local + ", and no cluster is configured"
	if _, err := locate.New(opts).Replicas(t.Context()); err == nil || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}
