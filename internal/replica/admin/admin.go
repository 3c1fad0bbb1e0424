// Package admin answers an operator's questions about one replica.
//
// A [Service] reads the live generator only briefly, under the pipeline's
// lock, and does anything long on a copy of the facts. Calls take turns and are paced,
// so that no number of them starves the pushes. Replicas do not know each
// other, so putting their answers together is left to the caller and package status.
package admin

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/base/fair"
	"github.com/ambit-mesh/ambit/internal/base/loopback"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// How many calls of Wait, of Preview and of each other method may be open. A preview that waits
// holds its manifests.
const (
	maxWaits    = 64
	maxPreviews = 16
	maxCalls    = 256
)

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
	Pushes   func() *ambitv1.PushesResponse
	// Alarms, if set, returns the codes of the problems that the replica's metrics show.
	Alarms func() []string
	// Log, if set, is told of each change to a policy.
	Log *slog.Logger
	// Peers, if set, returns how many other replicas there are, and the xDS addresses of those in this process.
	Peers func() (uint32, []string)
}

// A Service is safe for concurrent use. Its methods answer any caller in the
// process, and their errors are gRPC statuses.
type Service struct {
	ambitv1.UnimplementedAdminServiceServer
	parts Parts
	// Each pacer gives its calls one at a time a part of one core: those that read the live mesh,
	// the reports of Wait, those that ask the API server, and those that build the mesh again.
	reads, reports, surveys, rebuilds *fair.Pacer
	// judged has the access that some batches of the journal moved.
	judged *lru.Cache[uint64, *ambitv1.MovedAccess]
	// digests has those of the journal's entries that have been asked for, by their times.
	digests *lru.Cache[int64, uint64]
	// queries is for those that work on a summary of the whole mesh.
	queries *fair.Pacer
}

// New returns the service of a replica, and registers it with that replica's server.
func New(parts Parts) *Service {
	s := &Service{parts: parts, reads: fair.NewPacer(4), reports: fair.NewPacer(4), surveys: fair.NewPacer(4), rebuilds: fair.NewPacer(2)}
	s.judged, _ = lru.New[uint64, *ambitv1.MovedAccess](maxJudged) // fails only for a size of 0
	s.digests, _ = lru.New[int64, uint64](2 * maxEntries)
	j := &parts.History.journal
	j.authors, j.log = parts.Watcher.Authors, parts.Log
	j.follow = func() { parts.Server.Follow(parts.Cache.Stats().Revision + 1) }
	s.queries = fair.NewPacer(4)
	parts.Server.Register(authorized(ambitv1.AdminService_ServiceDesc), s, server.Reader)
	for _, m := range ambitv1.AdminService_ServiceDesc.Methods {
		parts.Server.LimitCalls("/"+ambitv1.AdminService_ServiceDesc.ServiceName+"/"+m.MethodName, maxCalls)
	}
	parts.Server.LimitCalls(ambitv1.AdminService_Preview_FullMethodName, maxPreviews)
	parts.Server.LimitCalls(ambitv1.AdminService_Wait_FullMethodName, maxWaits)
	return s
}

// authorized returns a description of the service in which each method first calls
// authorize. That is after the listener's interceptor, which authenticates the caller.
func authorized(desc grpc.ServiceDesc) *grpc.ServiceDesc {
	desc.Methods, desc.Streams = slices.Clone(desc.Methods), slices.Clone(desc.Streams)
	for i, m := range desc.Methods {
		desc.Methods[i].Handler = func(impl any, ctx context.Context, decode func(any) error, outer grpc.UnaryServerInterceptor) (any, error) {
			return m.Handler(impl, ctx, decode, func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
				checked := func(ctx context.Context, req any) (any, error) {
					if err := authorize(ctx); err != nil {
						return nil, err
					}
					return handle(ctx, req)
				}
				if outer == nil {
					return checked(ctx, req)
				}
				return outer(ctx, req, info, checked)
			})
		}
	}
	for i, s := range desc.Streams {
		desc.Streams[i].Handler = func(impl any, rpc grpc.ServerStream) error {
			if err := authorize(rpc.Context()); err != nil {
				return err
			}
			return s.Handler(impl, rpc)
		}
	}
	return &desc
}

// authorize lets in a reader, or an unauthenticated caller on this machine. The
// authority is checked so that a local proxy cannot be made to relay a remote caller.
func authorize(ctx context.Context) error {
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

// begin waits for a call's turn, unless its caller gives up.
func begin(ctx context.Context, pacer *fair.Pacer) (done func(), err error) {
	done, err = pacer.Begin(ctx)
	return done, status.FromContextError(err).Err()
}

// beginLoaded is begin for a call that needs the first state.
func (s *Service) beginLoaded(ctx context.Context, pacer *fair.Pacer) (done func(), err error) {
	if err := s.loaded(); err != nil {
		return nil, err
	}
	return begin(ctx, pacer)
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
