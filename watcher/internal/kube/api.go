package kube

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/json"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

const (
	// pageSize is how many whole objects a plain list holds at once.
	pageSize = "500"
	// maxBody bounds a page, and is above what etcd lets a page of objects be.
	maxBody      = 1 << 30
	pageTimeout  = 90 * time.Second
	probeTimeout = 5 * time.Second
	// metadataTimeout bounds discovery and a page of metadata, which a confirmation waits for.
	metadataTimeout = 10 * time.Second
)

// An api makes requests, and decodes a Status.
type api struct {
	client  *rest.RESTClient
	decoder runtime.Decoder
	// outages counts the times that the API server was found not to be ready.
	outages atomic.Uint64
}

func newAPI(cfg *rest.Config) (*api, error) {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	codecs := serializer.NewCodecFactory(scheme)
	cfg = rest.CopyConfig(cfg)
	cfg.ContentConfig = rest.ContentConfig{GroupVersion: &corev1.SchemeGroupVersion, NegotiatedSerializer: codecs.WithoutConversion()}
	cfg.UserAgent = cmp.Or(cfg.UserAgent, "ambit")
	cfg.Timeout = 0                    // it would cut watches
	cfg.QPS, cfg.RateLimiter = -1, nil // an informer makes one request at a time, and backs off itself
	cfg.WarningHandler = rest.NoWarnings{}
	cfg.Dial = coalescing(cfg.Dial)
	cfg.Wrap(newThrottle)
	client, err := rest.RESTClientFor(cfg)
	return &api{client: client, decoder: codecs.UniversalDeserializer()}, err
}

func (a *api) close() {
	if a.client.Client != nil {
		utilnet.CloseIdleConnectionsFor(a.client.Client.Transport)
	}
}

func (a *api) get(path ...string) *rest.Request {
	return a.client.Get().AbsPath(path...).MaxRetries(0)
}

func (a *api) getJSON(ctx context.Context, into runtime.Object, path ...string) error {
	body, err := fetch(ctx, metadataTimeout, a.get(path...))
	if err != nil {
		return err
	}
	return json.Unmarshal(body, into)
}

// ready asks whether the API server has started and can reach etcd.
func (a *api) ready(ctx context.Context) error {
	_, err := fetch(ctx, probeTimeout, a.get("/readyz"))
	if status := (*apierrors.StatusError)(nil); errors.As(err, &status) && !refused(err) {
		return fmt.Errorf("its /readyz answers %d", status.Status().Code) // the body lists every check
	}
	return err
}

// refused reports whether a server answered, but will not serve this request to this user.
func refused(err error) bool {
	var status *apierrors.StatusError
	return errors.As(err, &status) && status.Status().Code/100 == 4 && status.Status().Code != http.StatusTooManyRequests
}

// causeOf classifies a request's error. It returns "" for one that may pass by itself.
func causeOf(err error) store.Cause {
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound || utilnet.IsConnectionRefused(err) {
		return store.Unreachable
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return store.Untrusted
	}
	// client-go gives the failure of a credential plugin no type.
	if req, ok := errors.AsType[*url.Error](err); ok && strings.HasPrefix(req.Err.Error(), "getting credentials") || apierrors.IsUnauthorized(err) {
		return store.Unauthenticated
	}
	return ""
}

func fetch(ctx context.Context, timeout time.Duration, req *rest.Request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, err := req.Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, maxBody+1))
	if len(data) > maxBody {
		return nil, fmt.Errorf("the response is larger than %d bytes", maxBody)
	}
	return data, err
}
