package auth

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/server"
)

// A reviewer stands in for the API server where hours must pass. Each review takes 100 ms.
type reviewer struct {
	*Authenticator
	t       *testing.T
	reviews atomic.Int32
	code    int
	answer  authenticationv1.TokenReviewStatus
}

func (r *reviewer) RoundTrip(*http.Request) (*http.Response, error) {
	r.reviews.Add(1)
	time.Sleep(100 * time.Millisecond)
	w := httptest.NewRecorder()
	w.WriteHeader(r.code)
	err := json.NewEncoder(w).Encode(authenticationv1.TokenReview{Status: r.answer})
	return w.Result(), err
}

func withReviewer(t *testing.T, test func(*reviewer)) {
	synctest.Test(t, func(t *testing.T) {
		r := &reviewer{t: t, code: http.StatusCreated, answer: authenticationv1.TokenReviewStatus{
			Authenticated: true, Audiences: []string{"istio-ca"},
			User: authenticationv1.UserInfo{Username: "system:serviceaccount:ops:viewer", Groups: []string{"system:serviceaccounts"}},
		}}
		api, err := kubeapi.New(&rest.Config{Host: "http://127.0.0.1:0", Transport: r})
		if err != nil {
			t.Fatal(err)
		}
		r.Authenticator = New(api, Options{
			Accounts: map[string]server.Role{"ops/viewer": server.Reader}, Audiences: []string{"istio-ca"}, Log: slog.New(slog.DiscardHandler),
		})
		test(r)
	})
}

func readerToken(id int, life time.Duration) string {
	return fmt.Sprint("h.", base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(life).Unix())), ".s", id)
}

func (r *reviewer) try(token string, host int) codes.Code {
	_, err := r.authenticate(r.t.Context(), []string{"Bearer " + token}, fmt.Sprint("host-", host, ":1"))
	return status.Code(err)
}

func (r *reviewer) expect(token string, code codes.Code, reviews int32) {
	r.t.Helper()
	if got := r.try(token, 0); got != code || r.reviews.Load() != reviews {
		r.t.Errorf("got %v after %d reviews, want %v after %d", got, r.reviews.Load(), code, reviews)
	}
}

func TestVerdictsExpire(t *testing.T) {
	withReviewer(t, func(r *reviewer) {
		short, long := readerToken(1, 10*time.Second), readerToken(2, 12*time.Hour)
		r.expect(short, codes.OK, 1)
		r.expect(long, codes.OK, 2)
		time.Sleep(10 * time.Second)
		r.expect(short, codes.Unauthenticated, 2)
		r.expect(long, codes.OK, 2)

		time.Sleep(freshFor)
		r.answer.Authenticated = false
		r.expect(long, codes.Unauthenticated, 3)
		r.expect(long, codes.Unauthenticated, 3)
		time.Sleep(refusedFor)
		r.code = http.StatusServiceUnavailable
		r.expect(long, codes.Unavailable, 4) // an outage does not bring back a revoked token
	})
}

func TestRecentCallersGetInDuringAnOutage(t *testing.T) {
	for _, code := range []int{http.StatusInternalServerError, http.StatusTooManyRequests, http.StatusForbidden, http.StatusUnauthorized} {
		withReviewer(t, func(r *reviewer) {
			short, long := readerToken(1, 10*time.Minute), readerToken(2, 12*time.Hour)
			r.expect(short, codes.OK, 1)
			r.expect(long, codes.OK, 2)
			r.code = code
			time.Sleep(outageFor / 2)
			r.expect(long, codes.OK, 3)
			r.expect(long, codes.OK, 3)
			r.expect(short, codes.Unauthenticated, 3)
			r.expect(readerToken(3, time.Hour), codes.Unavailable, 4)
			time.Sleep(outageFor / 2)
			r.expect(long, codes.Unavailable, 5)
		})
	}
}

func TestAnAnswerMustNameAnAccountAndAnAudience(t *testing.T) {
	for _, spoil := range []func(*authenticationv1.TokenReviewStatus){
		func(s *authenticationv1.TokenReviewStatus) { s.Audiences = nil },
		func(s *authenticationv1.TokenReviewStatus) { s.Error = "something" },
		func(s *authenticationv1.TokenReviewStatus) { s.User.Groups = nil },
		func(s *authenticationv1.TokenReviewStatus) { s.User.Username = "ops:viewer" },
	} {
		withReviewer(t, func(r *reviewer) {
			spoil(&r.answer)
			r.expect(readerToken(1, time.Hour), codes.Unauthenticated, 1)
		})
	}
}

func TestConcurrentReviewsMerge(t *testing.T) {
	withReviewer(t, func(r *reviewer) {
		same := readerToken(1, time.Hour)
		var calls sync.WaitGroup
		for i := range 50 {
			calls.Go(func() { r.try(same, i%5) })
		}
		calls.Wait()
		r.expect(same, codes.OK, 1)
	})
}
