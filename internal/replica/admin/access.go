package admin

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/analysis/clusters"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// mesh returns what is served now. It holds no lock while it is worked on, and shares the facts.
func (s *Service) mesh() *reach.Mesh {
	b := reach.NewBuilder(s.parts.Pushgen)
	resources, facts := s.parts.Cache.Snapshot(), s.parts.Watcher.Facts(reach.Kinds...)
	b.Update(resources)
	return b.Mesh(facts, reach.Observed)
}

// Can answers from the resources that are served, and takes a pod to be captured if its peers do.
func (s *Service) Can(ctx context.Context, req *ambitv1.CanRequest) (*ambitv1.CanResponse, error) {
	if n := len(req.GetQuestions()); n == 0 || n > reach.MaxQuestions {
		return nil, status.Errorf(codes.InvalidArgument, "there are %d questions; give from 1 to %d", n, reach.MaxQuestions)
	}
	done, err := s.beginLoaded(ctx, s.queries)
	if err != nil {
		return nil, err
	}
	defer done()
	out := s.mesh().Answers(ctx, req)
	return out, status.FromContextError(ctx.Err()).Err()
}

// Explain describes a workload, a service, an IP, a namespace or a policy.
func (s *Service) Explain(ctx context.Context, req *ambitv1.ExplainRequest) (*ambitv1.ExplainResponse, error) {
	done, err := s.beginLoaded(ctx, s.queries)
	if err != nil {
		return nil, err
	}
	defer done()
	x, err := s.mesh().Explain(req.GetSubject(), req.GetNamespace())
	if err != nil {
		return s.explainRemoteService(req, err)
	}
	out, remotes := &ambitv1.ExplainResponse{Explanation: x.Explanation}, s.parts.Watcher.Remotes()
	s.parts.View(func(gen *pushgen.Generator) {
		if out.Pod = gen.ExplainPod(x.Pod.Namespace, x.Pod.Name); len(x.Objects) > 0 && x.IsService {
			key := x.Objects[0]
			if out.Waypoint = gen.ExplainWaypoint(key); key.Kind == fact.KindService {
				out.Clusters = clusters.ExplainService(gen, remotes, key.Namespace, key.Name)
			}
		}
	})
	about := map[string]bool{}
	for _, key := range x.Objects {
		about[key.String()] = true
		for _, part := range out.GetClusters() { // the other clusters' copies
			key.Cluster = part.GetCluster()
			about[key.String()] = true
		}
	}
	findings := slices.DeleteFunc(slices.Clone(s.parts.Findings()), func(f fact.Finding) bool { return !about[f.Object] })
	for _, f := range findings[:min(len(findings), maxFindings)] {
		out.Findings = append(out.Findings, pushgen.FindingMessage(f))
	}
	out.Explanation.Omitted += uint32(len(findings) - len(out.Findings))
	return out, nil
}
