package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/agent/internal/state"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func TestOnlyAFailedConnectionIsUnreachable(t *testing.T) {
	type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)
	for _, c := range []struct {
		name        string
		dial        dialer
		handle      http.HandlerFunc
		unreachable bool
	}{
		{name: "refused", unreachable: true, dial: func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("refused") }},
		{name: "no answer to a dial", unreachable: true, dial: func(context.Context, string, string) (net.Conn, error) {
			<-t.Context().Done()
			return nil, t.Context().Err()
		}},
		{name: "cut", unreachable: true, handle: func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},
		{name: "slow", handle: func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }},
		{name: "too many requests", handle: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}},
		{name: "cut after the pod was read", handle: func(w http.ResponseWriter, req *http.Request) {
			if !strings.Contains(req.URL.Path, "/pods/") {
				panic(http.ErrAbortHandler)
			}
			fmt.Fprint(w, `{"spec": {"nodeName": "node"}}`)
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewServer(c.handle)
			defer server.Close()
			client, err := New(&rest.Config{Host: server.URL, Dial: c.dial}, "node", enroll.Config{}, fact.Reader{}, state.Store{}, slog.Default())
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			if _, err := client.Decide(ctx, "shop", "web", ""); err == nil || errors.Is(err, ErrGone) || errors.Is(err, ErrUnreachable) != c.unreachable {
				t.Errorf("Decide = %v, want an error for which unreachable is %v", err, c.unreachable)
			}
		})
	}
}
