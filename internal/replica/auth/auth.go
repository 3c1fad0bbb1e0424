// Package auth tells who a caller is from its service-account token.
//
// The API server reviews each token, and its answers are kept for a short time
// under the token's hash. While it is unreachable, an acceptance is reused
// for longer, but never past the token's expiry. No token is logged, or kept
// beyond its call. An open stream ends with its pod, or with a reader's token.
package auth

import (
	"context"
	"crypto/sha256"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/base/fair"
	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	// An acceptance is reused for freshFor, and for outageFor if it cannot be
	// renewed. A refusal is reused for refusedFor.
	freshFor   = time.Minute
	outageFor  = time.Hour
	refusedFor = 5 * time.Second
	// unwatchedFor replaces freshFor while the watch lacks the caller's pod.
	unwatchedFor = 2 * time.Second
	// Refusals are kept apart, so that bad tokens cannot push good ones out.
	maxAccepted = 1 << 15
	maxRefused  = 1 << 10
	// reviewTimeout bounds the wait for a review's turn, and then the review.
	reviewTimeout = 10 * time.Second
	// retryAfter is how long after a failed review older acceptances are used without another try.
	retryAfter = 2 * time.Second
)

// Options say who gets in.
type Options struct {
	// Accounts gives the role of each "namespace/name". No other account gets in.
	Accounts map[string]server.Role
	// Audiences are those of which a token must have one.
	Audiences []string
	// ClusterID is the only value that the header clusterid may have.
	ClusterID string
	// Remote says that this is not the server's own cluster. It vouches for no reader.
	Remote bool
	// Pod returns a pod as the watch knows it, or nil.
	Pod func(fact.PodRef) *fact.Pod
	Log *slog.Logger
}

// An Authenticator is safe for concurrent use. Its errors are gRPC statuses that
// may be shown to the caller.
type Authenticator struct {
	api  *kubeapi.Client
	opts Options

	accepted, refused *lru.Cache[digest, verdict]
	expected, others  *queue
	flights           singleflight.Group
	limiter, podReads *rate.Limiter
	// failedAt is when a review last failed.
	failedAt   atomic.Pointer[time.Time]
	failureLog rate.Sometimes
}

type digest = [sha256.Size]byte

// A verdict is the outcome of one review.
type verdict struct {
	at      time.Time
	caller  server.Caller
	refusal error
	// pod is nil for a reader. watched says that the watch knew it, so that its
	// absence means that it is gone.
	pod     *fact.PodRef
	watched bool
}

// New returns an Authenticator. It makes no request.
func New(api *kubeapi.Client, opts Options) *Authenticator {
	a := &Authenticator{api: api, opts: opts, limiter: rate.NewLimiter(reviewRate, reviewRate/10)}
	a.expected, a.others = newQueue(expectedReviews, expectedPerHost), newQueue(otherReviews, otherPerHost)
	a.failureLog.Interval = 10 * time.Second
	a.podReads = rate.NewLimiter(podReadRate, podReadRate)
	a.accepted, _ = lru.New[digest, verdict](maxAccepted) // only a size below one fails
	a.refused, _ = lru.New[digest, verdict](maxRefused)
	return a
}

// Call authenticates a gRPC call by its headers.
func (a *Authenticator) Call(ctx context.Context) (server.Caller, error) {
	for _, id := range metadata.ValueFromIncomingContext(ctx, "clusterid") {
		if id != "" && id != a.opts.ClusterID {
			return server.Caller{}, unauthenticatedf("the header clusterid is %.64q, but this server is for the cluster %q", id, a.opts.ClusterID)
		}
	}
	var from string
	if p, ok := peer.FromContext(ctx); ok {
		from = p.Addr.String()
	}
	return a.authenticate(ctx, metadata.ValueFromIncomingContext(ctx, "authorization"), from)
}

// Reader authenticates an HTTP request as a reader's. With an error it returns
// the status to answer with: 401, 403 or 503.
func (a *Authenticator) Reader(req *http.Request) (int, error) {
	caller, err := a.authenticate(req.Context(), req.Header.Values("Authorization"), req.RemoteAddr)
	if err == nil && caller.Role != server.Reader {
		err = status.Errorf(codes.PermissionDenied, "%s is not among --reader-accounts", caller.Account())
	}
	code := http.StatusServiceUnavailable
	switch status.Code(err) {
	case codes.OK:
		return http.StatusOK, nil
	case codes.Unauthenticated:
		code = http.StatusUnauthorized
	case codes.PermissionDenied:
		code = http.StatusForbidden
	}
	return code, errors.New(status.Convert(err).Message())
}

func (a *Authenticator) authenticate(ctx context.Context, headers []string, from string) (server.Caller, error) {
	token, err := bearer(headers, time.Now())
	if err != nil {
		return server.Caller{}, err
	}
	v, err := a.verify(ctx, token, from, freshFor)
	if err != nil {
		return server.Caller{}, err
	}
	if v.pod == nil {
		v.caller.Recheck = a.recheckReader(headers, from)
	} else {
		v.caller.Recheck = a.recheckPod(v.pod, v.watched, token.digest)
	}
	return v.caller, nil
}

// verify returns an acceptance, which is at most maxAge old unless the API server is unreachable.
func (a *Authenticator) verify(ctx context.Context, token token, from string, maxAge time.Duration) (verdict, error) {
	key := token.digest
	v, ok := a.cached(key, maxAge)
	if failed := a.failedAt.Load(); !ok && failed != nil && time.Since(*failed) < retryAfter {
		v, ok = a.cached(key, outageFor)
	}
	if !ok {
		var err error
		if v, err = a.reviewOnce(ctx, token, from, maxAge); err != nil {
			if v, ok = a.cached(key, outageFor); !ok {
				return verdict{}, status.Error(codes.Unavailable, "the token cannot be checked for now, because the API server is unreachable or busy; try again")
			}
		}
	}
	return v, v.refusal
}

// cached returns a recent refusal, or an acceptance of at most the given age.
func (a *Authenticator) cached(key digest, maxAge time.Duration) (verdict, bool) {
	if v, ok := a.refused.Get(key); ok && time.Since(v.at) < refusedFor {
		return v, true
	}
	v, ok := a.accepted.Get(key)
	if ok && v.pod != nil && a.opts.Pod(*v.pod) == nil {
		if v.watched {
			return v, false
		}
		if maxAge == freshFor { // the watch is behind, or the pod has come and gone
			maxAge = unwatchedFor
		}
	}
	return v, ok && time.Since(v.at) < maxAge
}

// reviewOnce has a token reviewed, once for all who present it at the same time. An
// error means that there is no verdict.
func (a *Authenticator) reviewOnce(ctx context.Context, token token, from string, maxAge time.Duration) (verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	key, queue := token.digest, a.queueFor(token)
	done, err := queue.enter(ctx, fair.Host(from))
	if err != nil {
		return verdict{}, err
	}
	defer done()
	v, err, _ := a.flights.Do(string(key[:]), func() (any, error) {
		if v, ok := a.cached(key, maxAge); ok {
			return v, nil
		}
		// Others may be waiting for this review, so it outlives its first caller.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reviewTimeout)
		defer cancel()
		if err := a.limiter.Wait(ctx); err != nil {
			return verdict{}, err
		}
		v, err := a.review(ctx, token.text)
		switch v.at = time.Now(); {
		case err != nil:
			a.failedAt.Store(new(v.at))
			a.failureLog.Do(func() {
				a.opts.Log.Warn("cannot review tokens; only recently verified callers get in", "error", strings.ReplaceAll(err.Error(), token.text, "[token]"))
			})
			queue.failed(ctx)
		case v.refusal != nil:
			a.accepted.Remove(key)
			a.refused.Add(key, v)
			queue.failed(ctx)
		default:
			a.accepted.Add(key, v)
		}
		return v, err
	})
	return v.(verdict), err
}

func unauthenticatedf(format string, args ...any) error {
	return status.Errorf(codes.Unauthenticated, format, args...)
}
