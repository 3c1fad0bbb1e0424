package auth

import (
	"context"
	"errors"

	"golang.org/x/time/rate"

	"github.com/ambit-mesh/ambit/internal/base/fair"
)

const (
	// reviewRate bounds the reviews a second, and failureRate those of each queue that accept nobody.
	reviewRate  = 2000
	failureRate = 100
	// How many reviews each queue has under way, in all and for one address.
	expectedReviews, expectedPerHost = 64, 16
	otherReviews, otherPerHost       = 16, 4
)

// A queue bounds the reviews of one sort of token. Good tokens go as fast as the API server answers,
// so that a fleet can reconnect at once. Bad ones go slowly, and addresses take turns.
type queue struct {
	turns    *fair.Queue
	perHost  int
	failures *rate.Limiter
}

func newQueue(size, perHost int) *queue {
	return &queue{fair.NewQueue(size, perHost), perHost, rate.NewLimiter(failureRate, failureRate)}
}

var errBusy = errors.New("too many tokens are being refused")

// enter waits for a review's turn. During a flood, no address may have calls waiting behind its own,
// since those would fill the places for connections that have yet to authenticate.
func (q *queue) enter(ctx context.Context, host string) (leave func(), err error) {
	flooded := func(most int) bool { return q.failures.Tokens() < 1 && q.turns.Callers(host) > most }
	if flooded(q.perHost - 1) {
		return nil, errBusy
	}
	if leave, err = q.turns.Enter(ctx, host); err == nil && flooded(q.perHost) { // it came as the flood began
		leave()
		return nil, errBusy
	}
	return leave, err
}

// failed holds on to the turn of a review that accepted nobody, for as long as failureRate needs.
func (q *queue) failed(ctx context.Context) {
	_ = q.failures.Wait(ctx) // it fails only if the review has already taken seconds
}

// queueFor tells apart the tokens that are likely to be good: one that has been accepted before, and
// one that names a pod of a listed account by its UID. Others cannot delay those.
func (a *Authenticator) queueFor(t token) *queue {
	if a.accepted.Contains(t.digest) {
		return a.expected
	}
	if t.pod.UID != "" {
		if pod := a.opts.Pod(t.pod); pod != nil && pod.UID == t.pod.UID && a.opts.Accounts[t.pod.Namespace+"/"+pod.ServiceAccount] != "" {
			return a.expected
		}
	}
	return a.others
}
