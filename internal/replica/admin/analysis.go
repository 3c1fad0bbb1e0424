package admin

import (
	"context"

	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/analysis/departures"
	"github.com/ambit-mesh/ambit/internal/analysis/revisions"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Revisions asks the source for the revisions and tags that are installed.
func (s *Service) Revisions(ctx context.Context, _ *ambitv1.RevisionsRequest) (*ambitv1.RevisionsResponse, error) {
	done, err := s.beginLoaded(ctx, s.surveys)
	if err != nil {
		return nil, err
	}
	defer done()
	injectors, err := s.parts.Watcher.Injectors(ctx)
	out := revisions.Survey(injectors, s.parts.Watcher.Facts(fact.KindNamespace, fact.KindPod))
	if err != nil {
		out.Warnings = append(out.Warnings, "revisions and tags may be missing: "+errorText(err))
	}
	return out, nil
}

// Departures builds the whole mesh twice more, so it shares Preview's limit of one caller.
func (s *Service) Departures(ctx context.Context, req *ambitv1.DeparturesRequest) (*ambitv1.DeparturesResponse, error) {
	done, err := s.beginLoaded(ctx, s.rebuilds)
	if err != nil {
		return nil, err
	}
	defer done()
	out, err := departures.Find(ctx, req.GetIstiodMinor(), append(s.parts.Watcher.Facts(), s.parts.Watcher.RemoteFacts()...), s.parts.Watcher.Reader(), s.parts.Pushgen)
	return out, status.FromContextError(err).Err()
}
