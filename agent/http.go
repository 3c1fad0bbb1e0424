package agent

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ambit-mesh/ambit/internal/base/httpserver"
	"github.com/ambit-mesh/ambit/internal/base/loopback"
	"github.com/ambit-mesh/ambit/internal/base/metrics"
)

func (a *agent) serveHTTP() (stop func(), err error) {
	health := http.NewServeMux()
	health.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	health.HandleFunc("GET /readyz", a.readyz)
	health.Handle("GET /metrics", metrics.Handler(a.Log, a.registerMetrics, nil))
	local := http.NewServeMux()
	local.Handle("/", health)
	local.HandleFunc("GET /pods", a.observed)

	ctx, cancel := context.WithCancel(context.Background())
	var servers sync.WaitGroup
	stop = func() {
		cancel()
		servers.Wait()
	}
	for _, site := range []struct {
		addr   string
		routes http.Handler
	}{{a.HTTPAddr, local}, {a.HealthAddr, health}} {
		if site.addr == "" {
			continue
		}
		listener, err := net.Listen("tcp", site.addr)
		if err != nil {
			stop()
			return nil, err
		}
		servers.Go(func() {
			if err := httpserver.Serve(ctx, listener, site.routes, a.Log); err != nil {
				a.Log.Error("HTTP has stopped", "addr", site.addr, "error", err)
			}
		})
	}
	return stop, nil
}

func (a *agent) readyz(w http.ResponseWriter, _ *http.Request) {
	if err := a.ready(); err != nil {
		http.Error(w, "not ready: "+err.Error(), http.StatusServiceUnavailable)
	} else {
		fmt.Fprintln(w, "ok")
	}
}

func (a *agent) observed(w http.ResponseWriter, req *http.Request) {
	if !loopback.Request(req) {
		http.Error(w, "pods are listed only on loopback: ask localhost, through kubectl port-forward", http.StatusForbidden)
		return
	}
	body, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(a.pods.Observed())
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = w.Write(body) // the caller has gone
}
