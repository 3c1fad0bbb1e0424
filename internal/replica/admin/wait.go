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
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

const (
	// Reports start minInterval apart, and slow down to maxInterval.
	minInterval, maxInterval = 10 * time.Millisecond, 500 * time.Millisecond
	// syncTimeout is how long a replica tries to catch up before it says why it has not.
	syncTimeout = 10 * time.Second
)

// A target is what the nodes must have answered for one version of an object.
type target struct {
	phase  ambitv1.WaitResponse_Phase
	detail string
	// changedAt is the cache revision of the object's latest change. required is the
	// one that a node must have answered, unless the node is in affectedAt.
	changedAt, required uint64
	// affectedAt has, by node, the revision of the policy's last change that affected it.
	affectedAt map[string]uint64
	// nodes are the affected ones, and unmeshed those of them that need no proxy for it.
	nodes, unmeshed []string
	coverage        *ambitv1.Coverage
	// withPods caches rejectedWithPods by node, since it is too slow to call for every report.
	withPods map[string][]uint64
}

// Wait sends reports until the call ends.
func (s *Service) Wait(req *ambitv1.WaitRequest, rpc ambitv1.AdminService_WaitServer) error {
	ctx := rpc.Context()
	key, err := kinds.ParseKey(req.GetKind(), pathOf(fact.Key{Namespace: req.GetNamespace(), Name: req.GetName()}))
	if err != nil {
		return grpcstatus.Error(codes.InvalidArgument, err.Error())
	}
	if mesh := s.parts.Watcher.Reader().MeshKey(); key.Kind == fact.KindMesh && key != mesh {
		return grpcstatus.Errorf(codes.InvalidArgument, "ambit does not read %s, only %s", key, mesh)
	}

	var t *target
	out := &ambitv1.WaitResponse{Phase: ambitv1.WaitResponse_PHASE_CATCHING_UP, Detail: s.whyBehind(key)}
	if err := rpc.Send(out); err != nil {
		return err
	}
	for interval := minInterval; ; interval = min(2*interval, maxInterval) {
		if t == nil {
			if t, err = s.newTarget(ctx, key, req.GetDeleted()); errors.Is(err, watcher.ErrUnreadable) {
				return grpcstatus.Error(codes.InvalidArgument, errorText(err))
			}
			out = &ambitv1.WaitResponse{Phase: ambitv1.WaitResponse_PHASE_CATCHING_UP, Detail: errorText(err)}
		}
		if t != nil {
			if out, err = s.progress(ctx, key, t); err != nil {
				return err
			}
		}
		if err := rpc.Send(out); err != nil {
			return err
		}
		if !pause.For(ctx, interval) {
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

// newTarget catches up with the source, and works out the target. The error says why it cannot yet.
func (s *Service) newTarget(ctx context.Context, key fact.Key, wantGone bool) (*target, error) {
	if err := s.loaded(); err != nil {
		return nil, errors.New(grpcstatus.Convert(err).Message())
	}
	syncCtx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	exists, err := s.parts.Watcher.Sync(syncCtx, key)
	switch {
	case err != nil && err == syncCtx.Err(): //nolint:errorlint // a request that timed out has an error of its own
		return nil, errors.New(s.whyBehind(key))
	case err != nil:
		return nil, err
	case exists && wantGone:
		return nil, errors.New("the object still exists")
	}

	done, err := s.reports.Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	t := &target{phase: ambitv1.WaitResponse_PHASE_PRESENT, affectedAt: map[string]uint64{}, withPods: map[string][]uint64{}}
	var meshed, enforcing map[string]bool
	s.parts.View(func(gen *pushgen.Generator) {
		var remembered bool
		meshed = gen.MeshedNodes()
		t.changedAt, remembered = s.parts.History.revisionOf(key)
		if !exists && remembered {
			t.phase = ambitv1.WaitResponse_PHASE_DELETED
		} else if !exists {
			t.phase = ambitv1.WaitResponse_PHASE_UNKNOWN
		}
		if !isPolicy(key) {
			t.required, t.nodes = t.changedAt, gen.NodesOf(key)
			return
		}

		// A node may have come to need the policy after its last change, through a pod.
		t.required = s.parts.Cache.Stats().Revision
		if gen.Has(key) || t.phase == ambitv1.WaitResponse_PHASE_UNKNOWN {
			t.nodes = gen.NodesOf(key)
			if enforcing, t.coverage = gen.Enforcers(key); !gen.Has(key) {
				t.coverage = nil
			}
		}
		affected := s.parts.History.affectedNodes(key)
		for _, node := range gen.NodesOf(fact.Key{}) { // one with no workload left may well be gone
			if last, ok := affected[node]; ok {
				t.affectedAt[node] = last.revision
			}
		}
	})
	for _, node := range t.nodes {
		if t.affectedAt[node] < t.changedAt {
			delete(t.affectedAt, node)
		}
		if isPolicy(key) {
			meshed[node] = enforcing[node]
		}
	}
	t.nodes = slices.AppendSeq(t.nodes, maps.Keys(t.affectedAt))
	slices.Sort(t.nodes)
	t.nodes = slices.Compact(t.nodes)
	t.unmeshed = slices.DeleteFunc(slices.Clone(t.nodes), func(node string) bool { return meshed[node] })
	if t.phase == ambitv1.WaitResponse_PHASE_UNKNOWN {
		t.detail = s.suggestObjects(key)
	}
	return t, nil
}

func (s *Service) progress(ctx context.Context, key fact.Key, t *target) (*ambitv1.WaitResponse, error) {
	done, err := begin(ctx, s.reports)
	if err != nil {
		return nil, err
	}
	defer done()
	out := &ambitv1.WaitResponse{Phase: t.phase, Detail: t.detail, Nodes: t.nodes, UnmeshedNodes: t.unmeshed, Coverage: t.coverage}
	enrolls := key.Kind == fact.KindPod || key.Kind == fact.KindNamespace || key.Kind == fact.KindRuntimeClass
	for _, st := range s.parts.Server.Streams() {
		kind := status.KindOf(st)
		if kind == ambitv1.Client_KIND_OTHER || kind == ambitv1.Client_KIND_AGENT && !enrolls || isPolicy(key) && !slices.Contains(st.Types, cache.Authorization) {
			continue
		}
		required, accepted := t.required, []uint64{t.changedAt}
		if revision, ok := t.affectedAt[st.Node]; ok {
			required, accepted[0] = revision, revision
		} else if isPolicy(key) && st.Rejection != nil && st.Answered(required) {
			if _, asked := t.withPods[st.Node]; !asked {
				t.withPods[st.Node] = s.rejectedWithPods(ctx, st, key)
			}
			accepted = append(accepted, t.withPods[st.Node]...)
		}
		out.Clients = append(out.Clients, status.Describe(st, required, accepted...))
	}
	return out, nil
}
