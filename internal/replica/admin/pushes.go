package admin

import (
	"context"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// Pushes answers even before the first state.
func (s *Service) Pushes(ctx context.Context, _ *ambitv1.PushesRequest) (*ambitv1.PushesResponse, error) {
	done, err := begin(ctx, s.reads)
	if err != nil {
		return nil, err
	}
	defer done()
	return s.parts.Pushes(), nil
}
