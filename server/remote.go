package server

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/cache"
)

// Remotes is what a server must ask about the other clusters of its mesh.
type Remotes interface {
	// Prepare comes before Options.Confirm for a client that holds addresses, and must not block.
	Prepare(since time.Time)
	// Spare follows Options.Confirm for a client that holds addresses. It returns nil, or what
	// leaves alone those of the clusters that could not be confirmed. It must not wait long.
	// The caller may be nil.
	Spare(ctx context.Context, caller *Caller, since time.Time) cache.Spare
	// Confirm is Options.Confirm for the cluster of a caller.
	Confirm(ctx context.Context, cluster string, since time.Time) error
	// Admit says why a caller of a remote cluster must not be served, or is nil.
	Admit(*Caller) error
}

func (c *Caller) remote() bool { return c != nil && c.Cluster != "" }

// Place returns a node's name, after that of the caller's cluster if that is remote. c may be nil.
func (c *Caller) Place(node string) string {
	if c.remote() {
		return c.Cluster + "/" + node
	}
	return node
}

// viewNode returns the node of a stream's view. ztunnel knows a node by its name alone, so a proxy
// is given as its own the workloads of every cluster's node of that name. Enrollments go by cluster too.
func (st *stream) viewNode() string {
	if st.caller.remote() && st.caller.Role == Agent {
		return st.caller.Place(st.who.node)
	}
	return st.who.node
}

// admit ends the stream of a remote cluster's caller that must not be served.
func (st *stream) admit(ask func(*Caller) error) {
	if !st.caller.remote() {
		return
	}
	if err := ask(st.caller); err != nil {
		st.end(st.server.refuse(st.conn, status.Error(codes.FailedPrecondition, err.Error())))
	}
}

// Readmit ends the streams of the remote clusters' callers for which ask fails. They are sent nothing
// that is committed afterwards.
func (s *Server) Readmit(ask func(*Caller) error) {
	for _, st := range s.openStreams() {
		st.admit(ask)
	}
}

// confirmClusters calls Options.Confirm, and deals with the remote clusters too.
func (s *sender) confirmClusters(ctx context.Context, in inbox) error {
	remotes := s.server.opts.Remotes
	spares := remotes != nil && (in.opened.has(cache.Address) || in.opened.has(cache.Workload))
	if spares {
		remotes.Prepare(s.opened)
	}
	if err := s.server.opts.Confirm(ctx, s.opened); err != nil {
		return err
	}
	if s.caller.remote() {
		if err := remotes.Confirm(ctx, s.caller.Cluster, s.opened); err != nil {
			return err
		}
	}
	if spares {
		s.sub.Load().SetSpare(remotes.Spare(ctx, s.caller, s.opened))
	}
	return nil
}
