// Package admin answers an operator's questions about one replica.
//
// A [Service] reads the live generator only in short looks under the pipeline's
// lock, and does anything long on a copy of the facts. Replicas do not know each
// other, so putting their answers together is left to the caller and package status.
package admin

import (
	"cmp"
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/base/loopback"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// maxWaits is how many calls of Wait a replica serves at once.
const maxWaits = 64

// Parts are the parts of a replica.
type Parts struct {
	Watcher *watcher.Watcher
	Cache   *cache.Cache
	Server  *server.Server
	Pushgen pushgen.Options
	// View calls its argument under the pipeline's lock, which guards History too.
	View    func(func(*pushgen.Generator))
	History *History
	// Findings returns the replica's current findings.
	Findings func() []fact.Finding
}

// A Service is safe for concurrent use. Its methods answer any caller in the
// process, and their errors are gRPC statuses.
type Service struct {
	parts Parts
	// waits and previews hold a token for each call that is under way.
	waits, previews chan struct{}
}

// New returns the service of a replica, and registers it with that replica's server.
func New(parts Parts) *Service {
	s := &Service{parts: parts, waits: make(chan struct{}, maxWaits), previews: make(chan struct{}, 1)}
	parts.Server.Register(&ambitv1.AdminService_ServiceDesc, gate{service: s}, server.Reader)
	return s
}

// A gate serves a Service to the callers that admit lets in.
type gate struct {
	ambitv1.UnimplementedAdminServiceServer
	service *Service
}

func pass[Req, Resp any](ctx context.Context, req *Req, answer func(context.Context, *Req) (*Resp, error)) (*Resp, error) {
	if err := admit(ctx); err != nil {
		return nil, err
	}
	return answer(ctx, req)
}

func (g gate) Status(ctx context.Context, req *ambitv1.StatusRequest) (*ambitv1.StatusResponse, error) {
	return pass(ctx, req, g.service.Status)
}

func (g gate) ExplainPod(ctx context.Context, req *ambitv1.ExplainPodRequest) (*ambitv1.ExplainPodResponse, error) {
	return pass(ctx, req, g.service.ExplainPod)
}

func (g gate) Preview(ctx context.Context, req *ambitv1.PreviewRequest) (*ambitv1.PreviewResponse, error) {
	return pass(ctx, req, g.service.Preview)
}

func (g gate) Revisions(ctx context.Context, req *ambitv1.RevisionsRequest) (*ambitv1.RevisionsResponse, error) {
	return pass(ctx, req, g.service.Revisions)
}

func (g gate) Wait(req *ambitv1.WaitRequest, rpc ambitv1.AdminService_WaitServer) error {
	if err := admit(rpc.Context()); err != nil {
		return err
	}
	return g.service.Wait(rpc.Context(), req, rpc.Send)
}

// admit lets in a reader, or an unauthenticated caller on this machine. The
// authority is checked so that a local proxy cannot be made to relay a stranger.
func admit(ctx context.Context) error {
	if caller := server.CallerOf(ctx); caller != nil && caller.Role == server.Reader {
		return nil
	}
	p, known := peer.FromContext(ctx)
	authority := metadata.ValueFromIncomingContext(ctx, ":authority")
	if known && loopback.Host(p.Addr.String()) && len(authority) == 1 && loopback.Host(authority[0]) {
		return nil
	}
	return status.Error(codes.PermissionDenied,
		"the admin API reveals the cluster, so in plaintext it answers only on loopback, addressed as localhost or a loopback IP; "+
			"use a port-forward, or the TLS port with a reader's token")
}

// loaded returns an error until the replica has its first state.
func (s *Service) loaded() error {
	if s.parts.Cache.Stats().Revision > 0 {
		return nil
	}
	return status.Errorf(codes.FailedPrecondition, "the server has no state yet: %s", cmp.Or(errorText(s.parts.Server.Ready()), "try again"))
}

// errorText returns "" for nil. Protobuf encodes only UTF-8.
func errorText(err error) string {
	if err == nil {
		return ""
	}
	return sanitize.UTF8(err.Error())
}
