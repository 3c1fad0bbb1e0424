package findings

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/analysis/invalid"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// checkDocuments judges what facts do not keep. It comes after the other checks, so as not to repeat them.
func (j *judge) checkDocuments() {
	said := map[string][]Finding{}
	for _, f := range j.found {
		if f.Severity > Info {
			said[f.Object] = append(said[f.Object], f)
		}
	}
	for _, list := range [][]watcher.Document{j.Manifests.Documents, j.Manifests.Replaced} {
		for i := range list {
			if d := &list[i]; d.Object != nil {
				s := subject{d.Key, d}
				j.checkSpec(s, said[d.Key.String()])
				j.checkMetadata(s)
				j.checkExternalName(s)
			}
		}
	}
}

var firstQuoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// checkSpec reports what istiod's webhook, and ambit's, would refuse.
func (j *judge) checkSpec(s subject, said []Finding) {
	for _, mistake := range invalid.Mistakes(s.document.Object) {
		field, why, _ := strings.Cut(mistake, ": ")
		value := firstQuoted.FindString(why)
		rule := ruleAtStart.FindString(strings.TrimPrefix(field, "spec."))
		if slices.ContainsFunc(said, func(f Finding) bool {
			return f.File == s.document.File && (value != "" && strings.Contains(f.Effect, value) && strings.HasPrefix(f.Code, "invalid-") ||
				value == "" && rule != "" && strings.HasPrefix(f.Effect, rule) && f.Code == "empty-item")
		}) {
			continue
		}
		r := report{
			code: codeInvalidSpec, severity: Error, field: field, value: strings.Trim(value, `"`), fix: "Correct the object.",
			effect: fmt.Sprintf("A cluster's webhook refuses it: %s.", mistake),
		}
		if s.document.Patched {
			r.doubt = "a kustomization may change it"
		}
		j.report(s, r)
	}
}

// checkExternalName notes a port for which a sidecar would take every call, to any address.
func (j *judge) checkExternalName(s subject) {
	service, ok := s.document.Object.(*corev1.Service)
	for i := 0; ok && service.Spec.Type == corev1.ServiceTypeExternalName && (j.Sidecars || j.mayHaveSidecars(s.key.Namespace)) && i < len(service.Spec.Ports); i++ {
		p := service.Spec.Ports[i]
		if protocol := protocolOf(fact.ServicePort{Name: p.Name, Number: uint32(p.Port), Transport: p.Protocol, AppProtocol: p.AppProtocol}); protocol == "" || protocol == "tcp" {
			j.report(s, report{
				code: codePortProtocol, severity: Info, field: fmt.Sprintf("spec.ports[%d]", i), fix: "Name its protocol, if that is HTTP or TLS.",
				effect: fmt.Sprintf("It has the type ExternalName, and its port %d is plain TCP, so a sidecar cannot tell calls to it from others on that port.", p.Port),
			})
			return
		}
	}
}
