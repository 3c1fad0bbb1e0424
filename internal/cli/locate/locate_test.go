package locate_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
)

func TestThisMachineAnswersOnlyForNoInstall(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	local := l.Addr().String()
	cluster := func(code int, body string) func() (*rest.Config, error) {
		s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(code)
			fmt.Fprint(w, body)
		}))
		if t.Cleanup(s.Close); code == 0 {
			s.Close()
		}
		return func() (*rest.Config, error) { return &rest.Config{Host: s.URL}, nil }
	}
	none := func() (*rest.Config, error) { return nil, cmdutil.ErrNoCluster }
	installed := cluster(http.StatusOK, `{"items": [{"metadata": {"namespace": "istio-system", "name": "ambit-a"}}]}`)
	describe := func(opts locate.Options) string {
		opts.Local = local
		finder := locate.New(opts)
		found, err := finder.Replicas(t.Context())
		if err != nil {
			return err.Error()
		}
		return found[0].Name + ": " + finder.Found()
	}
	for name, c := range map[string]struct {
		opts locate.Options
		want string
	}{
		"an install":       {locate.Options{Cluster: installed}, "ambit-a: the replicas in the namespace istio-system of http"},
		"in a pod":         {locate.Options{Cluster: installed, LocalFirst: true}, local + ": the server at " + local},
		"no kubeconfig":    {locate.Options{Cluster: none}, local + ": the server at " + local},
		"no install":       {locate.Options{Cluster: cluster(http.StatusOK, "{}")}, "since the kubeconfig's cluster has no ambit"},
		"a cluster gone":   {locate.Options{Cluster: cluster(0, "")}, "since the kubeconfig's cluster is not running"},
		"an expired login": {locate.Options{Cluster: cluster(http.StatusUnauthorized, "")}, "instead, give --server " + local},
		"no permission":    {locate.Options{Cluster: cluster(http.StatusForbidden, "")}, "instead, give --server " + local},
	} {
		if got := describe(c.opts); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}

	l.Close()
	if got := describe(locate.Options{Cluster: none}); !strings.Contains(got, "no cluster is configured") || !strings.Contains(got, "nothing answers at "+local) {
		t.Errorf("with no server at all: got %q", got)
	}
}

func TestAPodIsStartingOrStoppingOnlyForAWhile(t *testing.T) {
	at := func(field string, d time.Duration) string {
		return fmt.Sprintf(`"%sTimestamp": %q`, field, time.Now().Add(d).Format(time.RFC3339))
	}
	young := at("creation", -time.Minute)
	for name, c := range map[string]struct {
		metadata, status string
		want             status.Transition
	}{
		"new":            {young, "", status.Starting},
		"ready":          {young, `"conditions": [{"type": "Ready", "status": "True"}]`, ""},
		"crashed":        {young, `"containerStatuses": [{"restartCount": 1}]`, ""},
		"never ready":    {at("creation", -3*time.Minute), "", ""},
		"deleted":        {at("deletion", 30*time.Second), "", status.Stopping},
		"on a dead node": {at("deletion", -time.Minute), "", ""},
	} {
		s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"items": [{"metadata": {"name": "a", %s}, "status": {%s}}]}`, c.metadata, c.status)
		}))
		found, err := locate.New(locate.Options{Cluster: func() (*rest.Config, error) { return &rest.Config{Host: s.URL}, nil }}).Replicas(t.Context())
		if s.Close(); err != nil || locate.Transitions(found)["a"] != c.want {
			t.Errorf("%s: got %v (%v), want %q", name, locate.Transitions(found), err, c.want)
		}
	}
}
