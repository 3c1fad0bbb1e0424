package auth

import (
	"net/http"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// open authenticates a stream, and returns a check of how it stands after a while.
func (r *reviewer) open(token string) func(after time.Duration, want codes.Code) {
	caller, err := r.authenticate(r.t.Context(), []string{"Bearer " + token}, "host:1")
	if err != nil {
		r.t.Fatal(err)
	}
	return func(after time.Duration, want codes.Code) {
		r.t.Helper()
		time.Sleep(after)
		if err := caller.Recheck(r.t.Context()); status.Code(err) != want {
			r.t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestAReadersStreamEndsWithItsToken(t *testing.T) {
	withReviewer(t, func(r *reviewer) {
		short := r.open(readerToken(1, 10*time.Minute))
		short(9*time.Minute, codes.OK)
		short(time.Minute, codes.Unauthenticated)

		long := r.open(readerToken(2, 12*time.Hour))
		r.code = http.StatusServiceUnavailable
		long(2*outageFor, codes.OK)
		r.code = http.StatusCreated
		long(time.Minute, codes.OK)
		r.answer.Authenticated = false // as when its service account is deleted
		long(readerFreshFor, codes.Unauthenticated)
	})
}

func TestAProxysStreamLastsAsLongAsItsPod(t *testing.T) {
	withReviewer(t, func(r *reviewer) {
		pod := &fact.Pod{UID: "1", Node: "n", Ready: true, PodTemplate: &fact.PodTemplate{ServiceAccount: "viewer"}}
		r.opts.Accounts["ops/viewer"], r.opts.Pod = server.Proxy, func(fact.PodRef) *fact.Pod { return pod }
		r.answer.User.Extra = map[string]authenticationv1.ExtraValue{
			"authentication.kubernetes.io/pod-name": {"ztunnel"}, "authentication.kubernetes.io/pod-uid": {"1"},
		}
		stream := r.open(readerToken(1, time.Hour))
		stream(2*time.Hour, codes.OK)
		if n := r.reviews.Load(); n != 1 {
			t.Errorf("%d requests, want none for a pod that is ready", n-1)
		}
		r.code, pod.Ready = http.StatusServiceUnavailable, false
		stream(time.Minute, codes.OK)
		pod = nil
		stream(0, codes.Unauthenticated)
	})
}
