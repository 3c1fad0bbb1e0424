package kubeapi

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// RetryFor is how long a command goes on asking an API server that has failed.
const RetryFor = 5 * time.Second

// Retry repeats a request of any client, which must be safe to repeat, while its error may pass by
// itself. It begins no try later than RetryFor after the first failure.
func Retry[T any](ctx context.Context, request func() (T, error)) (T, error) {
	answer, err := request()
	deadline := time.Now().Add(RetryFor)
	for wait := 100 * time.Millisecond; mayPass(err) && time.Until(deadline) > wait && pause.For(ctx, wait); wait = min(2*wait, time.Second) {
		answer, err = request()
	}
	return answer, err
}

func mayPass(err error) bool {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		code := status.Status().Code
		return code/100 == 5 || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	dns, ofDNS := errors.AsType[*net.DNSError](err)
	// client-go gives the failure of a credential plugin no type. Another try could ask for another login.
	return err != nil && !untrusted && (!ofDNS || !dns.IsNotFound) && !strings.Contains(err.Error(), "getting credentials")
}

// Read is Get under Retry.
func Read[T any](ctx context.Context, c *Client, path string) (*T, error) {
	return Retry(ctx, func() (*T, error) { return Get[T](ctx, c, path) })
}

// ReadIfAny is GetIfAny under Retry.
func ReadIfAny[T any](ctx context.Context, c *Client, path string) (*T, error) {
	return Retry(ctx, func() (*T, error) { return GetIfAny[T](ctx, c, path) })
}
