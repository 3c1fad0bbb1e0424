// Package dashboard serves a live page about one replica.
//
// The page is plain files, built into the binary, and asks for its state each
// second while it is in view. Nothing is computed while nobody looks. Its routes
// are private to it, and the caller decides who may see them.
package dashboard

import (
	"context"
	"embed"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/replica/admin"
	"github.com/ambit-mesh/ambit/internal/replica/telemetry"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

//go:embed static
var files embed.FS

// policy allows only the page's own files, and no API that parses markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// sharedFor is how long viewers share one state, so that many cost what two do.
const sharedFor = 500 * time.Millisecond

type dashboard struct {
	recorder *telemetry.Recorder
	admin    *admin.Service

	mu    sync.Mutex
	state []byte
	made  time.Time
}

// New returns the handler for "/" and all under "/dashboard/".
func New(recorder *telemetry.Recorder, admin *admin.Service) http.Handler {
	d := &dashboard{recorder: recorder, admin: admin}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, req *http.Request) { http.ServeFileFS(w, req, files, "static/index.html") })
	mux.HandleFunc("GET /dashboard/{file}", func(w http.ResponseWriter, req *http.Request) {
		http.ServeFileFS(w, req, files, "static/"+req.PathValue("file"))
	})
	mux.Handle("GET /dashboard/state", serveJSON(d.currentState))
	mux.Handle("GET /dashboard/node", serveJSON(d.node))
	mux.Handle("GET /dashboard/pod", serveJSON(d.pod))
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, req)
	})
}

func (d *dashboard) currentState(ctx context.Context, _ string) (json.RawMessage, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.made) < sharedFor {
		return d.state, nil
	}
	fleet, err := d.admin.Status(ctx, &ambitv1.StatusRequest{})
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(stateOf(d.recorder, fleet))
	if err == nil {
		d.state, d.made = body, time.Now()
	}
	return body, err
}

// serveJSON answers with the description of what the query names.
func serveJSON[T any](describe func(ctx context.Context, name string) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		var body []byte
		value, err := describe(req.Context(), req.URL.Query().Get("name"))
		if err == nil {
			body, err = json.Marshal(value)
		}
		switch s := status.Convert(err); s.Code() {
		case codes.OK:
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(body) // it fails only if the viewer has gone
		case codes.NotFound:
			http.Error(w, s.Message(), http.StatusNotFound)
		case codes.InvalidArgument:
			http.Error(w, s.Message(), http.StatusBadRequest)
		default:
			http.Error(w, s.Message(), http.StatusServiceUnavailable)
		}
	}
}
