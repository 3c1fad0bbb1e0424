// Package dashboard serves a live page about some replicas: all of a cluster's under "ambit
// dashboard", and its own on a replica's HTTP port.
//
// The page is plain files, built into the binary, and asks for its state each
// second while it is in view. Nothing is computed while nobody looks. All that it shows comes
// from the admin API, and is merged and judged as the commands do. Its routes
// are private to it, and the caller decides who may see them.
package dashboard

import (
	"context"
	"embed"
	"encoding/json"
	"net/http"
	"net/url"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

//go:embed static
var files embed.FS

// policy allows only the page's own files, and no API that parses markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// sharedFor is how long viewers share one snapshot, so that many cost what two do.
const sharedFor = 500 * time.Millisecond

// Options say what a page shows. Any goroutine may call their functions, which must not wait.
type Options struct {
	// Replicas returns the current ones.
	Replicas func() []Replica
	// Own says that this is a replica's own page, which cannot see those of other processes.
	Own bool
	// Source says where the replicas were found.
	Source string
	// Survey, if set, returns the latest.
	Survey func() Survey
}

// A Survey is what is known of a cluster besides what its replicas say.
type Survey struct {
	// Agents has what they said of their nodes, and Silent those that did not answer. Unasked counts the others.
	Agents  []*ambitv1.ObservedPods
	Silent  []*ambitv1.Unreachable
	Unasked int
	// Pending says that they have yet to be asked.
	Pending bool
	// Unlisted says why the replicas could not be found again.
	Unlisted error
	// Transitions has the replicas whose pods are starting or stopping.
	Transitions status.Transitions
}

type dashboard struct {
	opts  Options
	fleet fleet

	mu     sync.Mutex
	latest *snapshot
}

// A snapshot is the merged status at one time. It does not change.
type snapshot struct {
	made   time.Time
	status *ambitv1.StatusResponse
	// unseen counts the replicas that share the nodes, and that this page cannot ask.
	unseen int
	survey Survey
	// excused has the replicas that the verdict leaves out.
	excused status.Transitions
	// state is the encoded state of the page.
	state func() (json.RawMessage, error)
}

// New returns the handler for "/" and all under "/dashboard/".
func New(opts Options) http.Handler {
	d := &dashboard{opts: opts, fleet: fleet{replicas: opts.Replicas}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, req *http.Request) { http.ServeFileFS(w, req, files, "static/index.html") })
	mux.HandleFunc("GET /dashboard/{file}", func(w http.ResponseWriter, req *http.Request) {
		http.ServeFileFS(w, req, files, "static/"+req.PathValue("file"))
	})
	mux.Handle("GET /dashboard/state", serveJSON(func(ctx context.Context, _ url.Values) (json.RawMessage, error) { return d.snapshot(ctx).state() }))
	mux.Handle("GET /dashboard/changes", serveJSON(d.changes))
	mux.Handle("GET /dashboard/search", serveJSON(d.search))
	mux.Handle("GET /dashboard/details", serveJSON(d.details))
	mux.Handle("GET /dashboard/can", serveJSON(d.can))
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, req)
	})
}

func (d *dashboard) snapshot(ctx context.Context) *snapshot {
	ctx = context.WithoutCancel(ctx) // others share it
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.latest != nil && time.Since(d.latest.made) < sharedFor {
		return d.latest
	}
	s := &snapshot{status: d.fleet.status(ctx), made: time.Now()}
	s.unseen = status.Unasked(s.status, len(s.status.GetReplicas())+len(s.status.GetUnreachable()))
	if d.opts.Survey != nil {
		s.survey = d.opts.Survey()
		status.MergeAgents(s.status, s.survey.Agents, false)
		s.status.Unreachable = append(s.status.Unreachable, s.survey.Silent...)
	}
	if s.partial(d.opts) {
		// A node's other clients may be on another replica, so it needs none of this one.
		for _, n := range s.status.GetNodes() {
			n.AmbientPods = 0
		}
	}
	s.excused = s.survey.Transitions.Excused(s.status)
	s.status.Health = status.Judge(s.status, s.excused)
	s.state = sync.OnceValues(func() (json.RawMessage, error) {
		pushes, _ := askAll(ctx, &d.fleet, "", quickTimeout, ambitv1.AdminServiceClient.Pushes, &ambitv1.PushesRequest{}) // the status shows a failure
		return json.Marshal(stateOf(s, pushes, d.opts))
	})
	d.latest = s
	return s
}

// partial reports whether this is the page of one replica among several.
func (s *snapshot) partial(opts Options) bool { return opts.Own && s.unseen > 0 }

// serveJSON answers with the description of what the query names.
func serveJSON[T any](describe func(context.Context, url.Values) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		var body []byte
		value, err := describe(req.Context(), req.URL.Query())
		if err == nil {
			body, err = json.Marshal(value)
		}
		switch s := grpcstatus.Convert(err); s.Code() {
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
