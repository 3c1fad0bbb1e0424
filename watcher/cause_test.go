package watcher_test

import (
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/watcher"
)

func TestMain(m *testing.M) {
	kubeapi.RedirectKlog()
	os.Exit(m.Run())
}

func TestStatusGivesTheCauseOfARefusal(t *testing.T) {
	answering := func(code int) *httptest.Server {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/readyz" {
				w.WriteHeader(code)
			}
		}))
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.StartTLS()
		t.Cleanup(server.Close)
		return server
	}
	closed, insecure := answering(http.StatusOK), rest.TLSClientConfig{Insecure: true}
	forbids, rejects, busy := answering(http.StatusForbidden), answering(http.StatusUnauthorized), answering(http.StatusServiceUnavailable)
	closed.Close()
	plugin := &clientcmdapi.ExecConfig{
		Command: filepath.Join(t.TempDir(), "missing"), APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
	}
	for name, c := range map[string]struct {
		config rest.Config
		want   watcher.Status
	}{
		"forbidden":         {rest.Config{Host: forbids.URL, TLSClientConfig: insecure}, watcher.Status{Cause: watcher.Forbidden}},
		"bad credentials":   {rest.Config{Host: rejects.URL, TLSClientConfig: insecure}, watcher.Status{Cause: watcher.Unauthenticated}},
		"credential plugin": {rest.Config{Host: busy.URL, TLSClientConfig: insecure, ExecProvider: plugin}, watcher.Status{Cause: watcher.Unauthenticated}},
		"closed port":       {rest.Config{Host: closed.URL, TLSClientConfig: insecure}, watcher.Status{Cause: watcher.Unreachable}},
		"unknown CA":        {rest.Config{Host: busy.URL}, watcher.Status{Cause: watcher.Untrusted}},
		"busy":              {rest.Config{Host: busy.URL, TLSClientConfig: insecure}, watcher.Status{}},
	} {
		t.Run(name, func(t *testing.T) {
			w, err := watcher.NewKubernetes(&c.config, watcher.Options{Log: slog.New(slog.DiscardHandler)})
			if err != nil {
				t.Fatal(err)
			}
			go func() { _ = w.Run(t.Context(), func(watcher.Batch) {}) }() // until the test ends
			for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
				if got := w.Status(); got.Unready != nil && got.Degraded != nil && got.Cause == c.want.Cause {
					return
				} else if time.Now().After(deadline) {
					t.Fatalf("got %+v, want the cause %q", got, c.want.Cause)
				}
			}
		})
	}
}
