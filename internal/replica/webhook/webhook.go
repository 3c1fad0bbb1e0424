// Package webhook answers the API server's admission reviews.
//
// /validate refuses a policy or an entry that is invalid, unreadable or too large, and returns
// its findings as warnings. /pods always allows: it warns of a pod that cannot have the mesh, and
// adds the guard where a namespace asks for it. Both answer from memory and change nothing, so a
// dry run is like any other request.
package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	// MaxBody holds an object and its old version, each at the API server's limit of 3 MiB.
	MaxBody = 7 << 20
	// A review above largeBody is read and answered only while it has one of maxLarge permits.
	largeBody = 128 << 10
	maxLarge  = 2
	// maxTrials bounds the policies and entries that are translated at once.
	maxTrials = 4
	// maxWait is the longest wait for a permit.
	maxWait = 5 * time.Second
	// The API server cuts every warning to 256 characters once they have 4,096 in all.
	maxWarningBytes = 3500
	maxWarning      = 1000
)

// Parts are what the webhook needs of a replica.
type Parts struct {
	Watcher *watcher.Watcher
	Pushgen pushgen.Options
	// Ready reports whether the replica has the cluster's state.
	Ready func() bool
	// Trial calls the method of the replica's Generator.
	Trial func(fact.Change) *pushgen.Trial
	// GuardImage has the program ambit-guard. Without it no pod is changed.
	GuardImage string
}

// A Result is what became of a review.
type Result int

// The results. A review has the last that applies.
const (
	Allowed Result = iota
	// Unready is for one that was allowed without a look at the cluster.
	Unready
	Warned
	Guarded
	Refused
	// Failed is for a request that got an HTTP error.
	Failed
	NumResults
)

func (r Result) String() string {
	return [...]string{"allowed", "unready", "warned", "guarded", "refused", "failed"}[r]
}

// Stats count the reviews by their Result.
type Stats [NumResults]uint64

// A Webhook is an http.Handler. Its server must refuse a body of unknown length, or above MaxBody.
type Webhook struct {
	*http.ServeMux
	parts         Parts
	large, trials permits
	counts        [NumResults]atomic.Uint64
}

// New returns a Webhook.
func New(parts Parts) *Webhook {
	w := &Webhook{ServeMux: http.NewServeMux(), parts: parts, large: make(permits, maxLarge), trials: make(permits, maxTrials)}
	w.Handle("POST /validate", w.handler(w.validate))
	w.Handle("POST /pods", w.handler(w.admitPod))
	return w
}

// Stats returns zeros for a nil Webhook.
func (w *Webhook) Stats() (stats Stats) {
	for result := 0; w != nil && result < len(stats); result++ {
		stats[result] = w.counts[result].Load()
	}
	return stats
}

// An answer is a response in the making. It starts as one that allows.
type answer struct {
	admissionv1.AdmissionResponse
	result Result
}

func (a *answer) note(result Result) { a.result = max(a.result, result) }

func (a *answer) refuse(message string) {
	a.note(Refused)
	a.Allowed, a.Result = false, &metav1.Status{Code: http.StatusBadRequest, Reason: metav1.StatusReasonBadRequest, Message: message}
}

// warn adds as many findings as the API server passes on whole. Each names its object, since
// kubectl prints a warning only once, and on a line apart from the object's.
func (a *answer) warn(findings []fact.Finding) {
	size := 0
	for i, f := range findings {
		a.note(Warned)
		text := fmt.Sprintf("%s (%s): %.*s Fix: %s", f.Object, f.Code, maxWarning, f.Effect, f.Fix)
		if size += len(text); size > maxWarningBytes {
			a.Warnings = append(a.Warnings, fmt.Sprintf("%s has %d more findings, which ambit check lists.", f.Object, len(findings)-i))
			return
		}
		a.Warnings = append(a.Warnings, oneLine(text))
	}
}

// oneLine replaces control characters, for which the API server would drop the warning.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// A judge fills in the answer to a request. It fails if it cannot judge, which leaves the outcome to the failurePolicy.
type judge func(context.Context, *admissionv1.AdmissionRequest, *answer) error

func (w *Webhook) handler(judge judge) http.HandlerFunc {
	return func(rw http.ResponseWriter, req *http.Request) {
		a, err := w.review(req, judge)
		if err != nil {
			status := http.StatusBadRequest
			if errors.Is(err, errBusy) {
				status = http.StatusServiceUnavailable
			}
			w.counts[Failed].Add(1)
			http.Error(rw, err.Error(), status)
			return
		}
		w.counts[a.result].Add(1)
		rw.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(rw).Encode(admissionv1.AdmissionReview{TypeMeta: reviewType, Response: &a.AdmissionResponse}) // the caller has left
	}
}

var reviewType = metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "AdmissionReview"}

func (w *Webhook) review(req *http.Request, judge judge) (*answer, error) {
	if req.ContentLength > largeBody {
		if err := w.large.take(req.Context()); err != nil {
			return nil, err
		}
		defer w.large.release()
	}
	body := make([]byte, max(req.ContentLength, 0))
	if _, err := io.ReadFull(req.Body, body); err != nil {
		return nil, fmt.Errorf("cannot read the request: %w", err)
	}
	var review admissionv1.AdmissionReview
	if err := json.Unmarshal(body, &review); err != nil {
		return nil, fmt.Errorf("the request is not an AdmissionReview: %.300w", err)
	} else if review.TypeMeta != reviewType || review.Request == nil {
		return nil, errors.New("the request is not an AdmissionReview of " + reviewType.APIVersion)
	}
	r := review.Request
	a := &answer{AdmissionResponse: admissionv1.AdmissionResponse{UID: r.UID, Allowed: true}}
	if r.SubResource != "" || r.Operation != admissionv1.Create && r.Operation != admissionv1.Update {
		return a, nil
	}
	return a, judge(req.Context(), r, a)
}

// permits bound how many do something at once.
type permits chan struct{}

var errBusy = errors.New("ambit has too many reviews under way")

func (p permits) take(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	select {
	case p <- struct{}{}:
		return nil
	case <-ctx.Done():
		return errBusy
	}
}

func (p permits) release() { <-p }
