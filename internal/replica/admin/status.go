package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/analysis/clusters"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/base/version"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// maxFindings bounds those in a status.
const maxFindings = 100

// Status answers even before the first state, to say what the replica waits for.
func (s *Service) Status(ctx context.Context, req *ambitv1.StatusRequest) (*ambitv1.StatusResponse, error) {
	done, err := begin(ctx, s.reads)
	if err != nil {
		return nil, err
	}
	defer done()
	streams, source, stored := s.parts.Server.Streams(), s.parts.Watcher.Status(), s.parts.Cache.Stats()
	head := stored.Revision
	out := &ambitv1.StatusResponse{Replicas: []*ambitv1.Replica{{
		Version:   version.String(),
		Revision:  head,
		Unready:   errorText(s.parts.Server.Ready()),
		Degraded:  errorText(source.Degraded),
		Staleness: durationpb.New(source.Staleness),
		Streams:   uint32(len(streams)),
		Remotes:   clusters.Messages(s.parts.Watcher.Remotes()),
	}}}

	replica := out.GetReplicas()[0]
	replica.Addresses, replica.Policies = uint32(stored.Resources[cache.Address]), uint32(stored.Resources[cache.Authorization])
	if s.parts.Peers != nil {
		replica.Peers, replica.LocalPeers = s.parts.Peers()
	}
	if req.GetBrief() {
		return out, nil
	}
	if s.parts.Alarms != nil {
		replica.Alarms = s.parts.Alarms()
	}
	findings := s.parts.Findings()
	for _, closed := range []bool{true, false} {
		for _, f := range findings {
			switch {
			case f.Closed != closed:
			case !closed && !req.GetAllFindings() && f.Code != ztunnel.CodeUnsupported && f.Code != ztunnel.CodeNeedsNewer:
			case len(replica.GetFindings()) == maxFindings:
				replica.MoreFindings++
			default:
				replica.Findings = append(replica.Findings, pushgen.FindingMessage(f))
			}
		}
	}

	s.parts.View(func(gen *pushgen.Generator) { out.Nodes = gen.Nodes() })
	nodes := make(map[string]*ambitv1.Node, len(out.Nodes))
	for _, n := range out.Nodes {
		nodes[n.GetName()] = n
	}
	node := func(name string) *ambitv1.Node {
		if nodes[name] == nil {
			nodes[name] = &ambitv1.Node{Name: name}
		}
		return nodes[name]
	}
	for _, c := range s.parts.Watcher.Facts(fact.KindNode) {
		node(c.Key.Name)
	}
	for _, st := range streams {
		switch status.KindOf(st) {
		case ambitv1.Client_KIND_PROXY:
			node(st.Node).Proxies++
		case ambitv1.Client_KIND_AGENT:
			node(st.Node).Agents++
		}
		if req.GetNode() == "" || req.GetNode() == st.Node {
			out.Clients = append(out.Clients, status.DescribeLatest(st, head))
		}
	}
	slices.SortFunc(out.Clients, status.CompareClients)

	switch name := req.GetNode(); {
	case name == "":
		out.Nodes = slices.SortedFunc(maps.Values(nodes), status.CompareNodes)
	case nodes[name] != nil:
		out.Nodes = []*ambitv1.Node{nodes[name]}
	case head == 0:
		out.Nodes = nil
	default:
		return nil, grpcstatus.Errorf(codes.NotFound, "there is no node %.253q%s", name, suggest(name, slices.Collect(maps.Keys(nodes))))
	}
	return out, nil
}

// NodePods gives no pods for a node that is not known.
func (s *Service) NodePods(ctx context.Context, req *ambitv1.NodePodsRequest) (*ambitv1.NodePodsResponse, error) {
	done, err := begin(ctx, s.reads)
	if err != nil {
		return nil, err
	}
	defer done()
	out := &ambitv1.NodePodsResponse{}
	if req.GetNode() != "" {
		s.parts.View(func(gen *pushgen.Generator) { out.Pods = gen.NodePods(req.GetNode()) })
	}
	slices.SortFunc(out.Pods, func(a, b *ambitv1.Enrollment) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return out, nil
}

// ExplainPod gives the capture that the pod's annotation claims.
func (s *Service) ExplainPod(ctx context.Context, req *ambitv1.ExplainPodRequest) (*ambitv1.ExplainPodResponse, error) {
	done, err := s.beginLoaded(ctx, s.reads)
	if err != nil {
		return nil, err
	}
	defer done()
	key := fact.Key{Kind: fact.KindPod, Namespace: req.GetNamespace(), Name: req.GetName()}
	var out *ambitv1.ExplainPodResponse
	var changedAt []uint64
	s.parts.View(func(gen *pushgen.Generator) {
		out = gen.ExplainPod(key.Namespace, key.Name)
		for _, key := range append(policiesOf(out), key) {
			revision, _ := s.parts.History.revisionOf(key)
			changedAt = append(changedAt, revision)
		}
	})
	if out == nil {
		return nil, grpcstatus.Errorf(codes.NotFound, "there is no unfinished pod %.320q%s", pathOf(key), s.suggestObjects(key))
	}
	if node := out.GetEnrollment().GetNode(); node != "" {
		head, policies := s.parts.Cache.Stats().Revision, policiesOf(out)
		slices.Sort(changedAt)
		changedAt = slices.Compact(changedAt)
		for _, st := range s.parts.Server.Streams() {
			if st.Node == node && status.KindOf(st) != ambitv1.Client_KIND_OTHER {
				out.Clients = append(out.Clients, status.Describe(st, head, slices.Concat(changedAt, s.rejectedWithPods(ctx, st, policies...))...))
			}
		}
		slices.SortFunc(out.Clients, status.CompareClients)
		out.Delivery, _ = status.NodeDelivery(status.ProxiesOf(out.Clients))
	}
	return out, nil
}

// policiesOf returns those that apply to a pod.
func policiesOf(pod *ambitv1.ExplainPodResponse) (keys []fact.Key) {
	for _, p := range pod.GetPolicies() {
		kind, path, _ := strings.Cut(p.GetObject(), " ")
		if namespace, name, _ := strings.Cut(path, "/"); p.GetApplies() {
			keys = append(keys, fact.Key{Kind: fact.Kind(kind), Namespace: namespace, Name: name})
		}
	}
	return keys
}

// rejectedWithPods returns the revisions that a stream rejected and that may have held
// one of the policies. A node is also sent an unchanged policy when a pod there comes to need it.
func (s *Service) rejectedWithPods(ctx context.Context, st server.Stream, policies ...fact.Key) (revisions []uint64) {
	if st.Rejection == nil || st.Rejection.TypeURL != cache.Authorization.URL() {
		return nil
	}
	rejected := map[fact.Key]uint64{}
	s.parts.View(func(gen *pushgen.Generator) {
		for _, e := range gen.NodePods(st.Node) {
			rejected[fact.Key{Kind: fact.KindPod, Namespace: e.GetNamespace(), Name: e.GetName()}] = 0
		}
		for _, c := range s.parts.History.changes {
			if latest, here := rejected[c.key]; here && c.revision > latest && st.Rejected(c.revision) {
				rejected[c.key] = c.revision
			}
		}
	})
	policies = slices.SortedFunc(slices.Values(policies), fact.Key.Compare)
	for pod, revision := range rejected {
		if revision == 0 || ctx.Err() != nil {
			continue
		}
		s.parts.View(func(gen *pushgen.Generator) { // one pod at a time, so that pushes go on
			if slices.ContainsFunc(policiesOf(gen.ExplainPod(pod.Namespace, pod.Name)), func(policy fact.Key) bool {
				changed, _ := s.parts.History.revisionOf(policy)
				_, asked := slices.BinarySearchFunc(policies, policy, fact.Key.Compare)
				return changed < revision && asked
			}) {
				revisions = append(revisions, revision)
			}
		})
	}
	return revisions
}
