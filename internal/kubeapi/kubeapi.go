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
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

const (
	timeout = 5 * time.Second
	maxBody = 8 << 20
)

// A Client is safe for concurrent use. It neither retries nor limits its rate.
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

// Create adds an object to the collection at a path.
func Create[T any](ctx context.Context, c *Client, path string, object *T) (*T, error) {
	return do(ctx, c, http.MethodPost, path, object)
}

// Update replaces the object at a path, unless its resourceVersion is out of date.
func Update[T any](ctx context.Context, c *Client, path string, object *T) (*T, error) {
	return do(ctx, c, http.MethodPut, path, object)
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
	_, err := do(ctx, c, http.MethodPatch, path, &patch)
	return err
}

// DeleteIf removes the object at a path, provided that it has this UID.
func DeleteIf(ctx context.Context, c *Client, path, uid string) error {
	options, err := json.Marshal(metav1.NewPreconditionDeleteOptions(uid))
	if err == nil {
		_, err = do(ctx, c, http.MethodDelete, path, (*json.RawMessage)(&options))
	}
	return err
}

func do[T any](ctx context.Context, c *Client, method, path string, object *T) (_ *T, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var body []byte
	if object != nil {
		if body, err = json.Marshal(object); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	req.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(resp.Body, maxBody+1)); err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	} else if len(body) > maxBody {
		return nil, fmt.Errorf("%s %s: the response is larger than %d bytes", method, path, maxBody)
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
