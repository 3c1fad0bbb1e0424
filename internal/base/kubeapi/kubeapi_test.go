package kubeapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func response(code int, retryAfter string) *http.Response {
	return &http.Response{
		StatusCode: code, Header: http.Header{"Retry-After": {retryAfter}},
		Body: io.NopCloser(strings.NewReader(fmt.Sprintf(`{"kind": "Status", "code": %d}`, code))),
	}
}

func TestRetryAfter(t *testing.T) {
	for name, c := range map[string]struct {
		code       int
		retryAfter string
		refusals   int
		deadline   time.Duration
		// want has the second of each request, and then that of the answer.
		want   []int
		failed bool
	}{
		"once":                     {429, "7", 1, time.Hour, []int{0, 7, 7}, false},
		"a server that is busy":    {503, "1", 2, time.Hour, []int{0, 1, 2, 2}, false},
		"past the deadline":        {429, "30", 1, 8 * time.Second, []int{0, 8}, true},
		"past the longest wait":    {429, "25", 9, time.Hour, []int{0, 25, 50, 60}, true},
		"too often":                {429, "0", 99, time.Hour, make([]int, maxRetries+2), true},
		"with no header":           {429, "", 1, time.Hour, []int{0, 0}, true},
		"a refusal that will last": {403, "1", 1, time.Hour, []int{0, 0}, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			var got []int
			client, err := New(&rest.Config{Host: "api.test", Transport: transportFunc(func(req *http.Request) (*http.Response, error) {
				if body, _ := io.ReadAll(req.Body); string(body) != `{"a":1}` {
					t.Errorf("%s: the body is %q", name, body)
				}
				if got = append(got, int(time.Since(start).Seconds())); len(got) <= c.refusals {
					return response(c.code, c.retryAfter), nil
				}
				return response(http.StatusOK, ""), nil
			})})
			if err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
			defer cancel()
			err = Patch(ctx, client, "/object", []byte(`{"a":1}`))
			status, refused := errors.AsType[*apierrors.StatusError](err)
			got = append(got, int(time.Since(start).Seconds()))
			if !slices.Equal(got, c.want) || (err != nil) != c.failed || c.failed && (!refused || int(status.ErrStatus.Code) != c.code) {
				t.Errorf("%s: got %v at %v, want the seconds %v", name, err, got, c.want)
			}
		})
	}
}

// slowLogin is an auth provider that takes as long as a person does.
type slowLogin struct{ rest.AuthProvider }

func (slowLogin) WrapTransport(next http.RoundTripper) http.RoundTripper {
	return transportFunc(func(req *http.Request) (*http.Response, error) {
		time.Sleep(time.Minute)
		return next.RoundTrip(req)
	})
}

func TestTheTimeoutStartsAfterTheLogin(t *testing.T) {
	// A repeated run finds it registered.
	_ = rest.RegisterAuthProviderPlugin("slow", func(string, map[string]string, rest.AuthProviderConfigPersister) (rest.AuthProvider, error) {
		return slowLogin{}, nil
	})
	synctest.Test(t, func(t *testing.T) {
		for delay, want := range map[time.Duration]error{timeout - time.Second: nil, timeout + time.Second: context.DeadlineExceeded} {
			client, err := New(&rest.Config{
				Host: "api.test", AuthProvider: &clientcmdapi.AuthProviderConfig{Name: "slow"},
				Transport: transportFunc(func(req *http.Request) (*http.Response, error) {
					time.Sleep(delay)
					return response(http.StatusOK, ""), req.Context().Err()
				}),
			})
			if err == nil {
				_, err = Get[struct{}](t.Context(), client, "/object")
			}
			if !errors.Is(err, want) {
				t.Errorf("with an answer after %v: got %v, want %v", delay, err, want)
			}
		}
	})
}
