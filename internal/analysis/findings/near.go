package findings

import (
	"strings"

	"github.com/ambit-mesh/ambit/internal/base/spell"
)

// maxCandidates bounds the names that one is compared with.
const maxCandidates = 2000

var separators = strings.NewReplacer("-", "", "_", "", ".", "", "/", "")

func withoutDigits(name string) string {
	return strings.Map(func(r rune) rune {
		if '0' <= r && r <= '9' {
			return -1
		}
		return r
	}, name)
}

// isSlip reports whether one name is likely another, mistyped. Names that differ as
// siblings do, such as team-a and team-b or web1 and web2, are not.
func isSlip(typed, meant string) bool {
	switch {
	case typed == meant || len(typed) > len(meant)+2 || len(meant) > len(typed)+2:
		return false
	case strings.EqualFold(separators.Replace(typed), separators.Replace(meant)):
		return true
	case withoutDigits(separators.Replace(typed)) == withoutDigits(separators.Replace(meant)):
		return false
	}
	a, b := strings.Split(typed, "-"), strings.Split(meant, "-")
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	typed, meant = strings.Join(a, "-"), strings.Join(b, "-")
	shortest, longest := min(len(typed), len(meant)), max(len(typed), len(meant))
	edits := spell.Distance(typed, meant)
	if len(typed) == 3 && len(meant) == 3 { // many such words are one letter apart, as app and api are
		return edits == 1 && strings.Trim(typed, meant) == "" && strings.Trim(meant, typed) == ""
	}
	return shortest >= 2 && longest >= 3 && edits <= 1 || shortest >= 8 && edits <= 2
}

// meant returns the first of the names that typed is likely a slip for, or "".
func meant(typed string, names []string) string {
	for _, name := range names[:min(len(names), maxCandidates)] {
		if isSlip(typed, name) {
			return name
		}
	}
	return ""
}
