package pushgen

import (
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// FindingMessage returns a finding as the admin API gives it. Protobuf encodes only UTF-8.
func FindingMessage(f fact.Finding) *ambitv1.Finding {
	return &ambitv1.Finding{Code: f.Code, Object: sanitize.UTF8(f.Object), Effect: sanitize.UTF8(f.Effect), Fix: sanitize.UTF8(f.Fix), Closed: f.Closed}
}
