package admin

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/analysis/departures"
	"github.com/ambit-mesh/ambit/internal/analysis/preview"
	"github.com/ambit-mesh/ambit/internal/analysis/revisions"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Preview runs the whole mesh through a generator once more, so it serves one caller at a time.
func (s *Service) Preview(ctx context.Context, req *ambitv1.PreviewRequest) (*ambitv1.PreviewResponse, error) {
	if n := len(req.GetManifests()); n > preview.MaxBytes {
		return nil, status.Errorf(codes.InvalidArgument, "the manifests are %d bytes; the limit is %d MiB", n, preview.MaxBytes>>20)
	}
	if len(req.GetName()) > 4096 {
		return nil, status.Error(codes.InvalidArgument, "the name of the manifests is longer than 4096 bytes")
	}
	done, err := s.beginLoaded(ctx, s.rebuilds)
	if err != nil {
		return nil, err
	}
	defer done()
	out, err := preview.Answer(ctx, req, s.parts.Watcher.Draft(), s.parts.Pushgen)
	if ctx.Err() != nil {
		return nil, status.FromContextError(ctx.Err()).Err()
	} else if err != nil {
		return nil, status.Error(codes.InvalidArgument, errorText(err))
	}
	return out, nil
}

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
