package findings

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"istio.io/api/annotation"

	"github.com/ambit-mesh/ambit/watcher"
)

// AcceptAnnotation lists, between commas, the codes that are accepted for the object that has it.
const AcceptAnnotation = "ambit-mesh.io/accept"

// accepts reads that annotation, and the one by which istioctl's messages are suppressed. d may be nil.
func accepts(d *watcher.Document, code string) bool {
	if d == nil || d.Object == nil {
		return false
	}
	items := func(key string) []string {
		return strings.Fields(strings.ReplaceAll(d.Object.GetAnnotations()[key], ",", " "))
	}
	if slices.Contains(items(AcceptAnnotation), code) {
		return true
	}
	suppressed := items(annotation.GalleyAnalyzeSuppress.Name)
	for message, codes := range istioCodes {
		if slices.Contains(codes, code) && (slices.Contains(suppressed, message) || slices.Contains(suppressed, "*")) {
			return true
		}
	}
	return false
}

// An Acceptance matches findings by their code and object.
type Acceptance struct {
	text, code string
	object     *regexp.Regexp
}

var acceptanceSyntax = regexp.MustCompile(`^([a-z]+(?:-[a-z]+)*)(?:\s*=\s*(\S.*))?$`)

// ParseAcceptance reads CODE or CODE=OBJECT. The object is as a finding has it, with or without its kind, and * matches anything.
func ParseAcceptance(text string) (Acceptance, error) {
	m := acceptanceSyntax.FindStringSubmatch(strings.ToValidUTF8(strings.TrimSpace(text), "?"))
	if m == nil {
		return Acceptance{}, fmt.Errorf("%.200q is not CODE or CODE=OBJECT, such as unmatched-selector=shop/deny-guests", text)
	}
	object := ".*"
	if m[2] != "" {
		object = strings.ReplaceAll(regexp.QuoteMeta(strings.Join(strings.Fields(m[2]), " ")), `\*`, ".*")
	}
	return Acceptance{m[0], m[1], regexp.MustCompile(`(?i)^(.* )?` + object + "$")}, nil
}

func (a Acceptance) String() string { return a.text }

// Accept marks the findings that the acceptances match, and returns those that match none. Unread input cannot be accepted.
func Accept(list []Finding, acceptances []Acceptance) (unused []Acceptance) {
	for _, a := range acceptances {
		used := false
		for i, f := range list {
			if f.Code == a.code && !f.Unreadable && a.object.MatchString(f.Object) {
				list[i].Accepted, used = true, true
			}
		}
		if !used {
			unused = append(unused, a)
		}
	}
	return unused
}
