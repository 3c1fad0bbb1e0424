// Package kubeapi makes single JSON requests to a Kubernetes API server.
//
// It uses client-go's transport but not its REST client, which at high verbosity
// logs bodies. These bodies hold tokens and keys.
package kubeapi

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/pause"
)

const (
	// timeout bounds one exchange with the API server. Obtaining credentials, which
	// can take a login in a browser, does not count.
	timeout = 5 * time.Second
	maxBody = 8 << 20
	// A request is repeated at most maxRetries times, and waits at most maxWait in all to be.
	maxRetries = 10
	maxWait    = time.Minute
)

// A Client is safe for concurrent use. It does not limit its rate, and repeats a
// request only when told to by Retry-After, for as long as the context allows.
// A refusal is an error that k8s.io/apimachinery/pkg/api/errors can classify.
type Client struct {
	http *http.Client
	base string
}

// New returns a client. It makes no request.
func New(config *rest.Config) (*Client, error) {
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	// client-go puts its credential plugins outside this wrapper.
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return bounded{next} })
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	return &Client{client, strings.TrimSuffix(base.String(), "/")}, nil
}

// Close closes the idle connections.
func (c *Client) Close() { utilnet.CloseIdleConnectionsFor(c.http.Transport) }

// Core returns the path of a namespace's objects of a kind in the core group.
func Core(namespace, resource string) string {
	return "/api/v1/namespaces/" + namespace + "/" + resource
}

// Get reads the object or list at a path, which may have a query.
func Get[T any](ctx context.Context, c *Client, path string) (*T, error) {
	return do[T](ctx, c, http.MethodGet, path, nil)
}

// GetIfAny is Get, but returns nil for an object that is not there.
func GetIfAny[T any](ctx context.Context, c *Client, path string) (*T, error) {
	object, err := Get[T](ctx, c, path)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

// Create adds an object to the collection at a path.
func Create[T any](ctx context.Context, c *Client, path string, object *T) (*T, error) {
	return do[T](ctx, c, http.MethodPost, path, object)
}

// Update replaces the object at a path, unless its resourceVersion is out of date.
func Update[T any](ctx context.Context, c *Client, path string, object *T) (*T, error) {
	return do[T](ctx, c, http.MethodPut, path, object)
}

// Delete removes the object at a path. One that is not there is no error.
func Delete(ctx context.Context, c *Client, path string) error {
	if _, err := do[struct{}](ctx, c, http.MethodDelete, path, nil); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// Patch applies a JSON merge patch to the object at a path.
func Patch(ctx context.Context, c *Client, path string, patch json.RawMessage) error {
	_, err := do[struct{}](ctx, c, http.MethodPatch, path, patch)
	return err
}

// Apply applies part of the object at a path on the server's side, and takes its fields from any other manager.
func Apply(ctx context.Context, c *Client, path, manager string, part json.RawMessage) error {
	_, err := do[struct{}](ctx, c, http.MethodPatch, path+"?force=true&fieldManager="+manager, applied{part})
	return err
}

// TryApply asks whether Apply would succeed, and changes nothing.
func TryApply(ctx context.Context, c *Client, path, manager string, part json.RawMessage) error {
	return Apply(ctx, c, path, manager+"&dryRun=All", part)
}

type applied struct{ json.RawMessage }

func contentType(method string, object any) string {
	if _, ok := object.(applied); ok {
		return "application/apply-patch+yaml"
	} else if method == http.MethodPatch {
		return "application/merge-patch+json"
	}
	return "application/json"
}

// DeleteIf removes the object at a path, provided that it has this UID.
func DeleteIf(ctx context.Context, c *Client, path, uid string) error {
	_, err := do[struct{}](ctx, c, http.MethodDelete, path, metav1.NewPreconditionDeleteOptions(uid))
	return err
}

// OwnedBy returns the references that have an object deleted with a ClusterRole. They are nil if
// that is "" or cannot be read, since the object matters more than a tidy uninstall.
func OwnedBy(ctx context.Context, c *Client, clusterRole string) []metav1.OwnerReference {
	const group = "rbac.authorization.k8s.io/v1"
	if clusterRole == "" {
		return nil
	}
	role, err := Get[metav1.PartialObjectMetadata](ctx, c, "/apis/"+group+"/clusterroles/"+url.PathEscape(clusterRole))
	if err != nil {
		return nil
	}
	return []metav1.OwnerReference{{APIVersion: group, Kind: "ClusterRole", Name: role.Name, UID: role.UID}}
}

// bounded is a transport that reads each response whole, within timeout and maxBody.
type bounded struct{ next http.RoundTripper }

// WrappedRoundTripper lets Close reach the connections.
func (b bounded) WrappedRoundTripper() http.RoundTripper { return b.next }

func (b bounded) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(req.Context(), timeout)
	defer cancel()
	resp, err := b.next.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxBody+1))
	if err != nil {
		return nil, err
	} else if len(body) > maxBody {
		return nil, fmt.Errorf("the response is larger than %d bytes", maxBody)
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, nil
}

// send returns the last response.
func (c *Client) send(ctx context.Context, method, path, contentType string, body []byte) (*http.Response, error) {
	for retries, left := 0, maxWait; ; retries++ {
		req, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		req.Header.Set("Accept", "application/json")
		req.Header.Set("Content-Type", contentType)
		resp, err := c.http.Do(req)
		if err != nil {
			return nil, err
		}
		seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 32)
		if err != nil || resp.StatusCode != http.StatusTooManyRequests && resp.StatusCode/100 != 5 {
			return resp, nil
		}
		// It waits even if no try can follow, so that the caller's next request does not come at once.
		wait := time.Duration(seconds) * time.Second
		if !pause.For(ctx, min(wait, left)) || wait > left || retries == maxRetries {
			return resp, nil
		}
		left -= wait
	}
}

func do[T any](ctx context.Context, c *Client, method, path string, object any) (_ *T, err error) {
	var body []byte
	if object != nil {
		if body, err = json.Marshal(object); err != nil {
			return nil, err
		}
	}
	resp, err := c.send(ctx, method, path, contentType(method, object), body)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if body, err = io.ReadAll(resp.Body); err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	if resp.StatusCode/100 != 2 {
		// Only the API server's own word counts: a gateway's 404 does not say that an object is absent.
		var status metav1.Status
		if json.Unmarshal(body, &status) == nil && status.Kind == "Status" {
			return nil, &apierrors.StatusError{ErrStatus: status}
		}
		return nil, fmt.Errorf("%s %s: %s", method, path, resp.Status)
	}
	answer := new(T)
	if err := json.Unmarshal(body, answer); err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	return answer, nil
}
