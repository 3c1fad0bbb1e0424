package admin

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	// Reports start at firstPause apart, and slow down to lastPause.
	firstPause, lastPause = 10 * time.Millisecond, 500 * time.Millisecond
	// syncPatience is how long a replica tries to catch up before it says why it has not.
	syncPatience = 10 * time.Second
)

// A goal is what the nodes must have answered for one version of an object.
type goal struct {
	phase  ambitv1.WaitResponse_Phase
	detail string
	// brought is the revision of the object's latest change, and due is what a node
	// must have answered unless it is in touched.
	brought, due uint64
	// touched has the revision of the change that last concerned each of some nodes.
	touched map[string]uint64
	nodes   []string
	// withPods has what rejectedWithPods said of each node, which is too slow to ask at every report.
	withPods map[string][]uint64
}

// Wait sends reports until ctx ends or send fails.
func (s *Service) Wait(ctx context.Context, req *ambitv1.WaitRequest, send func(*ambitv1.WaitResponse) error) error {
	key, err := ParseKey(req.GetKind(), pathOf(fact.Key{Namespace: req.GetNamespace(), Name: req.GetName()}))
	if err != nil {
		return grpcstatus.Error(codes.InvalidArgument, err.Error())
	}
	if mesh := s.parts.Watcher.Reader().MeshKey(); key.Kind == fact.KindMesh && key != mesh {
		return grpcstatus.Errorf(codes.InvalidArgument, "ambit does not read %s, only %s", key, mesh)
	}
	select {
	case s.waits <- struct{}{}:
		defer func() { <-s.waits }()
	default:
		return grpcstatus.Errorf(codes.ResourceExhausted, "the server is busy with its limit of %d waits", maxWaits)
	}

	var g *goal
	out := &ambitv1.WaitResponse{Phase: ambitv1.WaitResponse_PHASE_CATCHING_UP, Detail: s.whyBehind(key)}
	if err := send(out); err != nil {
		return err
	}
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		if g == nil {
			if g, err = s.aim(ctx, key, req.GetDeleted()); errors.Is(err, watcher.ErrUnreadable) {
				return grpcstatus.Error(codes.InvalidArgument, errorText(err))
			}
			out = &ambitv1.WaitResponse{Phase: ambitv1.WaitResponse_PHASE_CATCHING_UP, Detail: errorText(err)}
		}
		if g != nil {
			out = s.progress(key, g)
		}
		if err := send(out); err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return grpcstatus.FromContextError(ctx.Err()).Err()
		}
	}
}

func (s *Service) whyBehind(key fact.Key) string {
	why, source := "it does not yet have the object as its source has it", s.parts.Watcher.Status()
	if err := cmp.Or(source.Unready, source.Degraded); err != nil {
		return why + ": " + errorText(err)
	}
	for _, c := range s.parts.Watcher.Facts(fact.KindReport) {
		for _, f := range c.Fact.(*fact.Report).Findings {
			if f.Object == key.String() && f.Code == fact.CodeInvalidObject {
				return why + ". " + sanitize.UTF8(f.Effect)
			}
		}
	}
	return why
}

// aim catches up with the source, and works out the goal. The error says why not yet.
func (s *Service) aim(ctx context.Context, key fact.Key, wantGone bool) (*goal, error) {
	if err := s.loaded(); err != nil {
		return nil, errors.New(grpcstatus.Convert(err).Message())
	}
	ctx, cancel := context.WithTimeout(ctx, syncPatience)
	defer cancel()
	exists, err := s.parts.Watcher.Sync(ctx, key)
	switch {
	case err != nil && err == ctx.Err(): //nolint:errorlint // a request that timed out has its own story
		return nil, errors.New(s.whyBehind(key))
	case err != nil:
		return nil, err
	case exists && wantGone:
		return nil, errors.New("the object still exists")
	}

	g := &goal{phase: ambitv1.WaitResponse_PHASE_PRESENT, touched: map[string]uint64{}, withPods: map[string][]uint64{}}
	s.parts.View(func(gen *pushgen.Generator) {
		var remembered bool
		g.brought, remembered = s.parts.History.revisionOf(key)
		if !exists && remembered {
			g.phase = ambitv1.WaitResponse_PHASE_DELETED
		} else if !exists {
			g.phase = ambitv1.WaitResponse_PHASE_UNKNOWN
		}
		if !isPolicy(key) {
			g.due, g.nodes = g.brought, gen.NodesOf(key)
			return
		}

		// A node may have come to need the policy after its last change, through a pod.
		g.due = s.parts.Cache.Stats().Revision
		if gen.Has(key) || g.phase == ambitv1.WaitResponse_PHASE_UNKNOWN {
			g.nodes = gen.NodesOf(key)
		}
		touched := s.parts.History.touched(key)
		for _, node := range gen.NodesOf(fact.Key{}) { // one with no workload left may well be gone
			if t, ok := touched[node]; ok {
				g.touched[node] = t.revision
			}
		}
	})
	for _, node := range g.nodes {
		if g.touched[node] < g.brought {
			delete(g.touched, node)
		}
	}
	g.nodes = slices.AppendSeq(g.nodes, maps.Keys(g.touched))
	slices.Sort(g.nodes)
	g.nodes = slices.Compact(g.nodes)
	if g.phase == ambitv1.WaitResponse_PHASE_UNKNOWN {
		g.detail = s.suggestObjects(key)
	}
	return g, nil
}

func (s *Service) progress(key fact.Key, g *goal) *ambitv1.WaitResponse {
	out := &ambitv1.WaitResponse{Phase: g.phase, Detail: g.detail, Nodes: g.nodes}
	enrolls := key.Kind == fact.KindPod || key.Kind == fact.KindNamespace || key.Kind == fact.KindRuntimeClass
	for _, st := range s.parts.Server.Streams() {
		kind := status.KindOf(st)
		if kind == ambitv1.Client_KIND_OTHER || kind == ambitv1.Client_KIND_AGENT && !enrolls || isPolicy(key) && !slices.Contains(st.Types, cache.Authorization) {
			continue
		}
		due, brought := g.due, []uint64{g.brought}
		if revision, ok := g.touched[st.Node]; ok {
			due, brought[0] = revision, revision
		} else if isPolicy(key) && st.Rejection != nil && st.Answered(due) {
			if _, asked := g.withPods[st.Node]; !asked {
				g.withPods[st.Node] = s.rejectedWithPods(st, key)
			}
			brought = append(brought, g.withPods[st.Node]...)
		}
		out.Clients = append(out.Clients, status.Describe(st, due, brought...))
	}
	return out
}
