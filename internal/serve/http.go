package serve

import (
	"fmt"
	"net/http"
	"time"
)

func (r *Replica) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeText(w, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", r.readyz)
	return mux
}

func (r *Replica) readyz(w http.ResponseWriter, _ *http.Request) {
	if err := r.Server.Ready(); err != nil {
		writeText(w, http.StatusServiceUnavailable, "not ready: "+err.Error())
	} else if s := r.Watcher.Status(); s.Degraded != nil {
		writeText(w, http.StatusOK, fmt.Sprintf("ok, but stale by up to %v: %v", s.Staleness.Round(time.Second), s.Degraded))
	} else {
		writeText(w, http.StatusOK, "ok")
	}
}

func writeText(w http.ResponseWriter, status int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	fmt.Fprintln(w, text)
}
