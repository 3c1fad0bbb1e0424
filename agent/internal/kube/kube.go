// Package kube is all that the agent asks of the API server: single reads and
// writes, and never a list or a watch.
package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptrace"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/ambit-mesh/ambit/agent/internal/state"
	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	maxRequests = 16
	// timeout bounds a request together with its wait for one of maxRequests, and for any Retry-After.
	timeout       = 8 * time.Second
	notReadyTaint = "cni.istio.io/not-ready"
)

// ErrGone means that the pod is deleted, finished, replaced or on another node.
var ErrGone = errors.New("the API server has no such pod running on this node")

// ErrUndecided means that the pod was read and may belong in the mesh, so an
// earlier decision that it does not no longer holds.
var ErrUndecided = errors.New("it may belong in the mesh")

// ErrUnreachable means that no connection to the API server could be made or kept.
// One that is slow, or that answers with an error, is reachable.
var ErrUnreachable = errors.New("the API server is unreachable")

// A Client is safe for concurrent use.
type Client struct {
	Mesh *MeshConfig

	api   *kubeapi.Client
	node  string
	rules enroll.Config
	slots chan struct{}
}

// New makes no request.
func New(config *rest.Config, node string, rules enroll.Config, reader fact.Reader, store state.Store, log *slog.Logger) (*Client, error) {
	config = rest.CopyConfig(config)
	if file := config.BearerTokenFile; file != "" {
		// By default a token that has been refused is used for up to a minute more.
		config.BearerToken, config.BearerTokenFile = "", ""
		config.Wrap(transport.ResettableTokenSourceWrapTransport(transport.NewCachedFileTokenSource(file)))
	}
	api, err := kubeapi.New(config)
	if err != nil {
		return nil, err
	}
	c := &Client{api: api, node: node, rules: rules, slots: make(chan struct{}, maxRequests)}
	c.Mesh = &MeshConfig{client: c, reader: reader, store: store, log: log}
	return c, nil
}

// Close closes the idle connections.
func (c *Client) Close() { c.api.Close() }

func (c *Client) do(ctx context.Context, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return fmt.Errorf("wait for the API server: %w", ctx.Err())
	}
	err := request(ctx)
	if apierrors.IsUnauthorized(err) {
		err = request(ctx) // with the token read again
	}
	return err
}

// get returns nil for an object that is not there.
func get[T any](ctx context.Context, c *Client, path string) (object *T, err error) {
	err = c.do(ctx, func(ctx context.Context) (err error) {
		object, err = kubeapi.GetIfAny[T](ctx, c.api, path)
		return err
	})
	return object, err
}

func namespacePath(name string) string { return "/api/v1/namespaces/" + url.PathEscape(name) }

func objectPath(namespace, resource, name string) string {
	return kubeapi.Core(url.PathEscape(namespace), resource) + "/" + url.PathEscape(name)
}

// read returns a pod and its namespace, and the decision if they alone leave the pod
// outside the mesh. The pod must have this UID, as its own or its static pod's, unless that is "".
func (c *Client) read(ctx context.Context, namespace, name, uid string) (in enroll.Input, outside *ambitv1.Enrollment, err error) {
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	object, err := get[corev1.Pod](httptrace.WithClientTrace(ctx, trace), c, objectPath(namespace, "pods", name))
	if failed, ok := errors.AsType[*url.Error](err); ok && (!failed.Timeout() || !connected.Load()) {
		return in, nil, fmt.Errorf("read the pod: %w: %w", ErrUnreachable, err)
	} else if err != nil {
		return in, nil, fmt.Errorf("read the pod: %w", err)
	} else if object == nil {
		return in, nil, ErrGone
	}
	pod := fact.NewPod(object)
	if pod == nil || pod.Node != c.node || uid != "" && uid != pod.UID && uid != pod.StaticUID {
		return in, nil, ErrGone
	}
	ns, err := get[corev1.Namespace](ctx, c, namespacePath(namespace))
	if err != nil {
		return in, nil, fmt.Errorf("read the namespace: %w", err)
	}
	// A namespace that is missing may have been ambient, and may be again.
	in = enroll.Input{Pod: pod, Discovered: true, NamespaceLabels: fact.NewLabels(map[string]string{fact.LabelDataplaneMode: "ambient"})}
	if ns != nil {
		in.NamespaceLabels = fact.NewLabels(ns.Labels)
	}
	if e := c.rules.Decide(in); e.GetMode() == ambitv1.Enrollment_NONE {
		return in, e, nil // nothing further could bring it into the mesh
	} else if ns == nil {
		return in, nil, fmt.Errorf("%w: its namespace is missing", ErrUndecided)
	}
	return in, nil, nil
}

// Outside reports whether a pod does not ask for the mesh.
func (c *Client) Outside(ctx context.Context, namespace, name, uid string) (bool, error) {
	_, outside, err := c.read(ctx, namespace, name, uid)
	return outside != nil, err
}

// Decide reads a pod and what else its decision needs, and decides as the server does.
func (c *Client) Decide(ctx context.Context, namespace, name, uid string) (*ambitv1.Enrollment, error) {
	in, outside, err := c.read(ctx, namespace, name, uid)
	if outside != nil || err != nil {
		return outside, err
	}
	mesh, err := c.Mesh.get(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: read the mesh configuration: %w", ErrUndecided, err)
	}
	in.Discovered = mesh.Discovers(in.NamespaceLabels)
	if in.Pod.RuntimeClass != "" {
		class, err := get[nodev1.RuntimeClass](ctx, c, "/apis/node.k8s.io/v1/runtimeclasses/"+url.PathEscape(in.Pod.RuntimeClass))
		if err != nil {
			return nil, fmt.Errorf("%w: read the RuntimeClass: %w", ErrUndecided, err)
		} else if class != nil {
			in.RuntimeHandler = class.Handler
		}
	}
	return c.rules.Decide(in), nil
}

// A patch is a JSON merge patch. The API server refuses one whose UID or
// resourceVersion is not the object's.
type patch struct {
	Metadata struct {
		UID             string             `json:"uid,omitempty"`
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Labels          map[string]string  `json:"labels,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec map[string][]corev1.Taint `json:"spec,omitempty"`
}

func (c *Client) patch(ctx context.Context, path string, p patch) error {
	body, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return c.do(ctx, func(ctx context.Context) error { return kubeapi.Patch(ctx, c.api, path, body) })
}

func (c *Client) patchPod(ctx context.Context, e *ambitv1.Enrollment, p patch) error {
	p.Metadata.UID = e.GetUid()
	err := c.patch(ctx, objectPath(e.GetNamespace(), "pods", e.GetName())+"/status", p)
	if cause, ok := apierrors.StatusCause(err, metav1.CauseTypeFieldValueInvalid); apierrors.IsNotFound(err) || ok && cause.Field == "metadata.uid" {
		return ErrGone
	}
	return err
}

// Annotate sets the redirection annotation, or removes it if value is "".
func (c *Client) Annotate(ctx context.Context, e *ambitv1.Enrollment, value string) error {
	var p patch
	p.Metadata.Annotations = map[string]*string{fact.AnnotationRedirection: nil}
	if value != "" {
		p.Metadata.Annotations[fact.AnnotationRedirection] = &value
	}
	if err := c.patchPod(ctx, e, p); err != nil {
		return fmt.Errorf("write the annotation %s: %w", fact.AnnotationRedirection, err)
	}
	return nil
}

// LabelUninitialized gives a pod the label by which istio-cni marks a broken one.
func (c *Client) LabelUninitialized(ctx context.Context, e *ambitv1.Enrollment) error {
	var p patch
	p.Metadata.Labels = map[string]string{"cni.istio.io/uninitialized": "true"}
	return c.patchPod(ctx, e, p)
}

// Delete deletes this pod, and never a successor of the same name.
func (c *Client) Delete(ctx context.Context, e *ambitv1.Enrollment) error {
	return c.do(ctx, func(ctx context.Context) error {
		return kubeapi.DeleteIf(ctx, c.api, objectPath(e.GetNamespace(), "pods", e.GetName()), e.GetUid())
	})
}

// Untaint removes the node's startup taint, and reports whether it had one.
func (c *Client) Untaint(ctx context.Context) (bool, error) {
	path := "/api/v1/nodes/" + url.PathEscape(c.node)
	node, err := get[struct {
		Metadata struct{ ResourceVersion string }
		Spec     struct{ Taints []corev1.Taint }
	}](ctx, c, path)
	if err != nil || node == nil {
		return false, err
	}
	kept := slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool { return t.Key == notReadyTaint })
	if len(kept) == len(node.Spec.Taints) {
		return false, nil
	}
	p := patch{Spec: map[string][]corev1.Taint{"taints": kept}}
	p.Metadata.ResourceVersion = node.Metadata.ResourceVersion
	return true, c.patch(ctx, path, p)
}

// Warn records a warning Event about a pod.
func (c *Client) Warn(ctx context.Context, e *ambitv1.Enrollment, reason, message string) error {
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", e.GetUid(), now.UnixNano())},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: "Pod", Namespace: e.GetNamespace(), Name: e.GetName(), UID: types.UID(e.GetUid()),
		},
		Type: corev1.EventTypeWarning, Reason: reason, Message: fmt.Sprintf("%.1000s", message),
		Source:         corev1.EventSource{Component: "ambit-agent", Host: c.node},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	return c.do(ctx, func(ctx context.Context) error {
		_, err := kubeapi.Create(ctx, c.api, kubeapi.Core(url.PathEscape(e.GetNamespace()), "events"), event)
		return err
	})
}
