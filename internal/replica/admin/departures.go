package admin

import (
	"context"

	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/analysis/departures"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

func (g gate) Departures(ctx context.Context, req *ambitv1.DeparturesRequest) (*ambitv1.DeparturesResponse, error) {
	return pass(ctx, req, g.service.Departures)
}

// Departures builds the whole mesh twice more, so it takes turns with Preview.
func (s *Service) Departures(ctx context.Context, req *ambitv1.DeparturesRequest) (*ambitv1.DeparturesResponse, error) {
	done, err := s.takeTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	out, err := departures.Find(ctx, req.GetIstiodMinor(), s.parts.Watcher.Facts(), s.parts.Watcher.Reader(), s.parts.Pushgen)
	return out, status.FromContextError(err).Err()
}
