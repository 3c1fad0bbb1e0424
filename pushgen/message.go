package pushgen

import (
	"strings"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// FindingMessage returns a finding as the admin API gives it. Protobuf encodes only UTF-8.
func FindingMessage(f fact.Finding) *ambitv1.Finding {
	return &ambitv1.Finding{
		Code: f.Code, Object: strings.ToValidUTF8(f.Object, "\uFFFD"), Effect: strings.ToValidUTF8(f.Effect, "\uFFFD"), Fix: f.Fix, Closed: f.Closed,
	}
}
