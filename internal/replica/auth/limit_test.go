package auth

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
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
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A fleet stands in for the API server of many ztunnels. Each review takes 20 ms.
type fleet struct {
	*Authenticator
	refusals, open, mostOpen atomic.Int32
}

// podToken returns a token that claims a pod. It is good if its signature is "good".
func podToken(pod int, uid, signature string) string {
	claims := fmt.Sprintf(`{"kubernetes.io":{"namespace":"istio-system","pod":{"name":"%d","uid":%q}}}`, pod, uid)
	return fmt.Sprint(pod, ".", base64.RawURLEncoding.EncodeToString([]byte(claims)), ".", signature)
}

func (f *fleet) RoundTrip(req *http.Request) (*http.Response, error) {
	for open, most := f.open.Add(1), int32(0); open > most && !f.mostOpen.CompareAndSwap(most, open); {
		most = f.mostOpen.Load()
	}
	defer f.open.Add(-1)
	var review authenticationv1.TokenReview
	if err := json.NewDecoder(req.Body).Decode(&review); err != nil {
		return nil, err
	}
	time.Sleep(20 * time.Millisecond)
	if pod, rest, _ := strings.Cut(review.Spec.Token, "."); strings.HasSuffix(rest, ".good") {
		review.Status = authenticationv1.TokenReviewStatus{Authenticated: true, Audiences: review.Spec.Audiences, User: authenticationv1.UserInfo{
			Username: "system:serviceaccount:istio-system:ztunnel", Groups: []string{"system:serviceaccounts"},
			Extra: map[string]authenticationv1.ExtraValue{"authentication.kubernetes.io/pod-name": {pod}, "authentication.kubernetes.io/pod-uid": {"uid"}},
		}}
	} else {
		f.refusals.Add(1)
	}
	w := httptest.NewRecorder()
	err := json.NewEncoder(w).Encode(review)
	return w.Result(), err
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{}
	api, err := kubeapi.New(&rest.Config{Host: "http://127.0.0.1:0", Transport: f})
	if err != nil {
		t.Fatal(err)
	}
	f.Authenticator = New(api, Options{
		Accounts: map[string]server.Role{"istio-system/ztunnel": server.Proxy}, Audiences: []string{"istio-ca"}, Log: slog.New(slog.DiscardHandler),
		Pod: func(ref fact.PodRef) *fact.Pod {
			if ref.UID != "uid" {
				return nil
			}
			return &fact.Pod{UID: ref.UID, Node: "node", PodTemplate: &fact.PodTemplate{ServiceAccount: "ztunnel"}}
		},
	})
	return f
}

func (f *fleet) try(ctx context.Context, token string, host int) codes.Code {
	_, err := f.authenticate(ctx, []string{"Bearer " + token}, fmt.Sprint("host-", host, ":1"))
	return status.Code(err)
}

// Each proxy tries once, so none may wait for longer than reviewTimeout.
func TestAFleetGetsInPastAFlood(t *testing.T) {
	for name, c := range map[string]struct {
		proxies, proxyHosts, floodHosts int
		// The UIDs that the tokens claim. The watch has "uid".
		proxyUID, floodUID string
		// patience is how long each call of the flood lasts.
		patience time.Duration
	}{
		"from many addresses":             {10_000, 10_000, 500, "uid", "guess", time.Minute},
		"from the fleet's one address":    {1000, 1, 1, "uid", "guess", time.Minute},
		"that knows the pods":             {1000, 1000, 10, "uid", "uid", time.Minute},
		"though the watch lacks the pods": {1000, 1000, 10, "new", "guess", time.Minute},
		"that does not wait for answers":  {100, 100, 500, "uid", "guess", time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f, start := newFleet(t), time.Now()
				flooding, stop := context.WithCancel(t.Context())
				var flood, proxies sync.WaitGroup
				for i := range 1000 {
					flood.Go(func() {
						for n := 0; flooding.Err() == nil; n++ {
							ctx, cancel := context.WithTimeout(flooding, c.patience)
							if f.try(ctx, podToken(i, c.floodUID, fmt.Sprint(n)), -(i%c.floodHosts)) == codes.OK {
								t.Error("a bad token got in")
							}
							cancel()
							time.Sleep(time.Second)
						}
					})
				}
				time.Sleep(3 * time.Second)
				var refused atomic.Int32
				for i := range c.proxies {
					proxies.Go(func() {
						if f.try(t.Context(), podToken(i, c.proxyUID, "good"), i%c.proxyHosts+min(1, c.proxyHosts-1)) != codes.OK {
							refused.Add(1)
						}
					})
				}
				proxies.Wait()
				stop()
				flood.Wait()
				if refused.Load() > 0 {
					t.Errorf("%d proxies were refused", refused.Load())
				}
				if most := int32(time.Since(start).Seconds()*failureRate) + failureRate + expectedReviews; f.refusals.Load() > most {
					t.Errorf("%d bad tokens were reviewed, want at most %d", f.refusals.Load(), most)
				}
				if n := f.mostOpen.Load(); n > expectedReviews+otherReviews {
					t.Errorf("%d reviews were under way at once", n)
				}
			})
		})
	}
}

func TestAFloodKeepsFewCallsWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t)
		var calls sync.WaitGroup
		var waiting atomic.Int32
		for i := range 3000 {
			time.Sleep(time.Millisecond)
			calls.Go(func() {
				waiting.Add(1)
				defer waiting.Add(-1)
				f.try(t.Context(), podToken(i, "guess", "bad"), 0)
			})
		}
		synctest.Wait()
		if n := waiting.Load(); n > otherPerHost {
			t.Errorf("%d calls are waiting", n)
		}
		calls.Wait()
	})
}

func TestAFloodDoesNotPutOffARevocation(t *testing.T) {
	withReviewer(t, func(r *reviewer) {
		stream := r.open(readerToken(0, time.Hour))
		time.Sleep(readerFreshFor)
		r.answer.Authenticated = false
		var flood sync.WaitGroup
		for i := range 5000 {
			flood.Go(func() {
				_, _ = r.authenticate(r.t.Context(), []string{"Bearer " + readerToken(1+i, time.Hour)}, "host:2")
			})
		}
		stream(time.Second, codes.Unauthenticated)
		flood.Wait()
	})
}
