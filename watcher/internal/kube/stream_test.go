package kube

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

func podInformer(t *testing.T, host string) *informer {
	t.Helper()
	s, err := New(&rest.Config{Host: host}, store.New(store.Options{}), Options{StaleAfter: time.Hour, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	return s.informers[slices.IndexFunc(s.informers, func(inf *informer) bool { return inf.kind.Resource == "pods" })]
}

// A fake, because an API server on etcd 3.4 refuses streamed lists.
func TestStreamedList(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		send := func(event, meta string) {
			fmt.Fprintf(w, `{"type":%q,"object":{"apiVersion":"v1","kind":"Pod","metadata":{"namespace":"ns",%s},"spec":{"nodeName":"n1"}}}`+"\n", event, meta)
			w.(http.Flusher).Flush()
		}
		switch query := r.URL.Query(); {
		case query.Has("sendInitialEvents") && !query.Has("resourceVersion"):
			send("ADDED", `"name":"a","resourceVersion":"5"`)
			send("ADDED", `"name":"b","resourceVersion":"3"`)
			send("ADDED", `"name":"c","resourceVersion":"4"`)
			send("DELETED", `"name":"c","resourceVersion":"6"`)
			send("BOOKMARK", `"resourceVersion":"7","annotations":{"k8s.io/initial-events-end":"true"}`)
		case query.Has("watch") && query.Get("resourceVersion") == "7":
			send("DELETED", `"name":"a","resourceVersion":"8"`)
			send("ADDED", `"name":"d","resourceVersion":"9"`)
		default:
			t.Errorf("unexpected request %s", r.URL)
		}
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	inf := podInformer(t, server.URL)
	inf.store.MarkSynced()
	go inf.run(t.Context())

	pods := map[string]bool{}
	for !pods["d"] {
		select {
		case <-inf.store.Ready():
		case <-time.After(time.Minute):
			t.Fatalf("never saw d; have %v", pods)
		}
		changes, _ := inf.store.Take()
		for _, c := range changes {
			pods[c.Key.Name] = c.Fact != nil
		}
	}
	if pods["a"] || !pods["b"] || pods["c"] || !inf.health.hasSynced() {
		t.Errorf("have %v, want b and d, synced", pods)
	}
}

func TestRefusalsOfAStartingServerLeaveReadinessAlone(t *testing.T) {
	s := podInformer(t, "http://127.0.0.1:1").health
	for _, ready := range []bool{false, false, true} {
		if s.forbidden("watch", ready); s.status().Unready != nil {
			t.Fatal("counted a 403 that came before the API server was ready")
		}
	}
	if s.forbidden("watch", true); s.status().Unready == nil {
		t.Error("ignored a 403 from a ready API server")
	}
}
