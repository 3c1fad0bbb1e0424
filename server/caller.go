package server

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/cache"
)

// A Role says what an authenticated caller may read.
type Role string

const (
	// Proxy is given addresses and policies, in the view of its own node.
	Proxy Role = "proxy"
	// Agent is given the Enrollments of its own node.
	Agent Role = "agent"
	// Reader may ask for any type and any view.
	Reader Role = "reader"
)

// A Caller is who a call has been shown to come from.
type Caller struct {
	Role                      Role
	Namespace, ServiceAccount string
	// Node is where the pod of a Proxy or an Agent runs.
	Node string
	// Cluster is the ID of the remote cluster that has vouched for it, and empty for the local one.
	Cluster string
	// Recheck, if set, is called now and then while a stream is open. Its error ends the
	// stream, as its status.
	Recheck func(context.Context) error
}

// Account returns "namespace/name".
func (c Caller) Account() string { return c.Namespace + "/" + c.ServiceAccount }

type callerKey struct{}

// CallerOf returns the caller of a call, or nil on a listener that does not authenticate.
func CallerOf(ctx context.Context) *Caller {
	caller, _ := ctx.Value(callerKey{}).(*Caller)
	return caller
}

// bound reports whether the caller is held to its own node. A nil one is not.
func (c *Caller) bound() bool { return c != nil && c.Role != Reader }

// mayClaim checks what a client says of itself against what it has shown.
func (c *Caller) mayClaim(who identity) error {
	switch {
	case c == nil:
		return nil
	case who.namespace != "" && who.namespace != c.Namespace:
		return deniedf("the client claims the namespace %.253q, but its token is that of %s", who.namespace, c.Account())
	case who.account != "" && who.account != c.ServiceAccount:
		return deniedf("the client claims the service account %.253q, but its token is that of %s", who.account, c.Account())
	case c.bound() && (who.node != c.Node || who.node == "" || who.node == cache.AllNodes):
		return deniedf("the pod of this %s runs on node %q, so NODE_NAME must be that and not %.253q", c.Role, c.Node, who.node)
	}
	return nil
}

var readable = map[Role][]cache.Type{
	Proxy: {cache.Address, cache.Authorization, cache.Workload},
	Agent: {cache.Enrollment},
}

func (c *Caller) mayRead(t cache.Type) error {
	if c.bound() && !slices.Contains(readable[c.Role], t) {
		return deniedf("%s has the role %s, which may not read the type %s", c.Account(), c.Role, t)
	}
	return nil
}

func deniedf(format string, args ...any) error {
	return status.Errorf(codes.PermissionDenied, format, args...)
}
