package replica

import (
	"fmt"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/fair"
	"github.com/ambit-mesh/ambit/internal/base/loopback"
	"github.com/ambit-mesh/ambit/internal/replica/dashboard"
)

func (r *Replica) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", r.readyz)
	mux.Handle("GET /metrics", r.Telemetry.Metrics())
	page := r.readersOnly(dashboard.New(dashboard.Options{Replicas: r.inProcess, Own: true}))
	mux.Handle("GET /{$}", page)
	mux.Handle("GET /dashboard/", page)
	if r.pprof {
		profiles := http.NewServeMux()
		profiles.Handle("/debug/pprof/", paced(pprof.Index))
		profiles.HandleFunc("/debug/pprof/profile", pprof.Profile)
		profiles.HandleFunc("/debug/pprof/trace", pprof.Trace)
		mux.Handle("GET /debug/pprof/", localOnly(profiles))
	}
	return mux
}

// paced is for dumps, which may stop the world. The runtime allows one CPU profile and one trace.
func paced(next http.HandlerFunc) http.HandlerFunc {
	pacer := fair.NewPacer(4)
	return func(w http.ResponseWriter, req *http.Request) {
		if done, err := pacer.Begin(req.Context()); err == nil {
			defer done()
			next(w, req)
		}
	}
}

const localHint = "open it as localhost, through kubectl port-forward if it runs in a cluster"

func localOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !loopback.Request(req) {
			http.Error(w, "profiles are served only on loopback: "+localHint, http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, req)
	})
}

// readersOnly guards what reveals the cluster.
func (r *Replica) readersOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !loopback.Request(req) {
			if status, err := r.AuthenticateReader(req); err != nil {
				if status == http.StatusUnauthorized {
					w.Header().Set("WWW-Authenticate", "Bearer")
				}
				http.Error(w, fmt.Sprintf("the dashboard reveals the cluster; %s, or send a reader's token (%v)", localHint, err), status)
				return
			}
		}
		next.ServeHTTP(w, req)
	})
}

func (r *Replica) readyz(w http.ResponseWriter, _ *http.Request) {
	if err := r.Server.Ready(); err != nil {
		http.Error(w, "not ready: "+err.Error(), http.StatusServiceUnavailable)
	} else if s := r.Watcher.Status(); s.Degraded != nil {
		fmt.Fprintf(w, "ok, but stale by up to %v: %v\n", s.Staleness.Round(time.Second), s.Degraded)
	} else {
		fmt.Fprintln(w, "ok")
	}
}
