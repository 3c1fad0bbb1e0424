package findings

import (
	"fmt"
	"slices"

	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Severity says how much a finding matters.
type Severity int

const (
	// Info is harmless, or cannot be confirmed from the input.
	Info Severity = iota + 1
	// Warning is likely a surprise.
	Warning
	// Error is access that differs from what was written, or input that a cluster or ambit would refuse.
	Error
)

// Severities has their names, from Info up.
var Severities = []string{"info", "warning", "error"}

func (s Severity) String() string { return Severities[s-Info] }

// MarshalText gives the name.
func (s Severity) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads the name.
func (s *Severity) UnmarshalText(name []byte) error {
	i := slices.Index(Severities, string(name))
	if i < 0 {
		return fmt.Errorf("%q is not a severity", name)
	}
	*s = Info + Severity(i)
	return nil
}

// The codes that this package adds. docs/findings.md describes them.
const (
	codeUnmatched        = "unmatched-selector"
	codeUnknownNamespace = "unknown-namespace"
	codeUnknownCaller    = "unknown-caller"
	codeCallerOutside    = "caller-outside-mesh"
	codeOutside          = "outside-mesh"
	codeSelectsWaypoint  = "selects-waypoint"
	codeMissingTarget    = "missing-target"
	codeNoWaypoint       = "no-waypoint"
	codeWaypointRefused  = "waypoint-refused"
	codeWaypointHides    = "waypoint-hides-caller"
	codeInvalidWaypoint  = "invalid-waypoint"
	codeWrongPort        = "wrong-port"
	codeInvalidSpec      = "invalid-spec"
	codeDeniesTCP        = "denies-all-tcp"
	codeEntry            = "ineffective-entry"
	codeProtocolConflict = "protocol-conflict"
	codePortConflict     = "port-conflict"
	codePortProtocol     = "unnamed-protocol"
	codeLabel            = "invalid-label"
	codeAnnotation       = "invalid-annotation"
	codeDeprecated       = "deprecated-annotation"
	codeModeConflict     = "mode-conflict"
	codeNotEnrolled      = "namespace-not-enrolled"
	codeSidecarMissing   = "sidecar-missing"
	codeProxyUID         = "proxy-uid"
	codeTemplate         = "unrendered-template"
)

// errorCodes are those of the translation and of the reader that are errors even where they close nothing.
var errorCodes = []string{
	fact.CodeInvalidObject, fact.CodeUnreadableFile, watcher.CodeEmptyList, "invalid-value", "empty-item", "unsupported-attribute",
	"deny-has-no-effect", "trust-domain-dropped", "mtls-not-enforced", "waypoint-bypassed", "capture-refused", "captured-not-enrolled", "no-root-namespace",
}

// SeverityOf grades a finding that was made elsewhere.
func SeverityOf(f fact.Finding) Severity {
	switch {
	case f.Closed || slices.Contains(errorCodes, f.Code):
		return Error
	case f.Code == watcher.CodeAlternative:
		return Info
	default:
		return Warning
	}
}

// istioCodes gives the codes that stand for each message of istioctl analyze.
var istioCodes = map[string][]string{
	"IST0101": {codeUnknownCaller},
	"IST0102": {codeNotEnrolled},
	"IST0103": {codeSidecarMissing},
	"IST0106": {codeInvalidSpec},
	"IST0107": {codeAnnotation},
	"IST0108": {codeAnnotation},
	"IST0116": {codePortConflict},
	"IST0118": {codePortProtocol},
	"IST0123": {codeModeConflict},
	"IST0125": {codeAnnotation},
	"IST0127": {codeUnmatched, codeOutside},
	"IST0133": {codeDeniesTCP, codeEntry},
	"IST0134": {codeEntry},
	"IST0135": {codeDeprecated},
	"IST0137": {codePortConflict},
	"IST0144": {codeProxyUID},
	"IST0146": {codeSidecarMissing},
	"IST0147": {codeSidecarMissing},
	"IST0150": {codePortProtocol},
	"IST0166": {codeSelectsWaypoint},
	"IST0171": {codeMissingTarget, codeNoWaypoint},
	"IST0177": {codeProtocolConflict},
}
