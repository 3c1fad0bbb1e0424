package findings

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"istio.io/api/annotation"
	"istio.io/api/label"
	meshapi "istio.io/api/mesh/v1alpha1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/base/spell"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A known is a label or an annotation of Istio's.
type known struct {
	// kinds are those on which it has an effect. With none, any may have it.
	kinds      []fact.Kind
	deprecated bool
}

var knownAnnotations, knownLabels = func() (annotations, labels map[string]known) {
	annotations, labels = map[string]known{}, map[string]known{declared.LabelInjection: {kinds: []fact.Kind{fact.KindNamespace}}}
	// Istio reads or writes these too, and does not list them.
	for _, name := range []string{fact.AnnotationConnectStrategy, "proxy.istio.io/health-checks-enabled", "prometheus.istio.io/scrape-targets", "install.operator.istio.io/owning-resource"} {
		annotations[name] = known{}
	}
	for _, a := range annotation.AllResourceAnnotations() {
		k := known{deprecated: a.Deprecated}
		for _, kind := range a.Resources {
			if kind != annotation.Any && a.Name != fact.LabelRevision {
				k.kinds = append(k.kinds, fact.Kind(kind.String()))
			}
		}
		annotations[a.Name] = k
	}
	for _, l := range label.AllResourceLabels() {
		var k known
		for _, kind := range l.Resources {
			k.kinds = append(k.kinds, fact.Kind(kind.String()))
		}
		labels[l.Name] = k
	}
	return annotations, labels
}()

// decidingLabels say whether a pod is in the mesh and what stands before it. Each has its values, or none if any will do.
var decidingLabels = map[string][]string{
	fact.LabelDataplaneMode: {"ambient", "none"}, declared.LabelInjection: {"enabled", "disabled"}, fact.SidecarInject: {"true", "false"},
	fact.LabelWaypointFor: {"service", "workload", "all", "none"}, fact.LabelUseWaypoint: nil, fact.LabelWaypointNamespace: nil,
}

// A metadata is that of an object, or of the pods that it makes.
type metadata struct {
	kind                fact.Kind
	path                string
	labels, annotations map[string]string
	// pods is that of a workload's template, where what is meant for pods belongs.
	pods *metadata
}

// checkMetadata reports Istio's labels and annotations where they are misspelt, misplaced or invalid.
func (j *judge) checkMetadata(s subject) {
	d := s.document
	all := []*metadata{{kind: d.Key.Kind, path: "metadata", labels: d.Object.GetLabels(), annotations: d.Object.GetAnnotations()}}
	if w := d.Workload; w != nil {
		all[0].pods = &metadata{kind: fact.KindPod, path: w.TemplatePath + ".metadata", labels: w.Template.Labels, annotations: w.Template.Annotations}
		all = append(all, all[0].pods)
	}
	if all[0].labels[fact.LabelGatewayManaged] != "" {
		return // istiod has copied them from a Gateway
	}
	var reports []report
	for _, m := range all {
		for _, key := range slices.Sorted(maps.Keys(m.labels)) {
			if r := m.judgeLabel(key); r.effect != "" {
				r.code, r.field = codeLabel, m.path+".labels."+key
				reports = append(reports, r)
			}
		}
		for _, key := range slices.Sorted(maps.Keys(m.annotations)) {
			if r := m.judgeAnnotation(key); r.effect != "" {
				r.field = m.path + ".annotations." + key
				reports = append(reports, r)
			}
		}
	}
	j.reportFirst(s, reports)
}

// isReportedByTranslation is true for the slips in a service's waypoint label, for which ambit may fail closed.
func (m *metadata) isReportedByTranslation(name string) bool {
	return name == fact.LabelUseWaypoint && (m.kind == fact.KindService || m.kind == fact.KindServiceEntry || m.kind == fact.KindNamespace)
}

func (m *metadata) judgeLabel(key string) report {
	value := m.labels[key]
	values, decides := decidingLabels[key]
	r := report{severity: Warning}
	switch {
	case !decides:
		if _, isKnown := knownLabels[key]; isKnown {
			break
		}
		for _, name := range slices.Sorted(maps.Keys(decidingLabels)) {
			if _, has := m.labels[name]; !has && isMisspelt(key, name) && (!m.isReportedByTranslation(name) || spell.Distance(key, name) > 2) {
				r.effect, r.fix = fmt.Sprintf("Istio has no label %.320q, so it has no effect.", key), fmt.Sprintf("Did you mean %s?", name)
			}
		}
	case m.kind == fact.KindGateway && key != fact.LabelWaypointFor: // its pods get them
	case !slices.Contains(knownLabels[key].kinds, m.kind):
		if m.pods != nil && m.pods.labels[key] == value {
			break
		}
		r.effect, r.fix = fmt.Sprintf("The label %s has no effect on a %s.", key, m.kind), m.whereItBelongs(knownLabels[key])
		if m.pods == nil && m.kind != fact.KindNamespace && m.kind != fact.KindPod || key == declared.LabelInjection && m.kind != fact.KindPod {
			r.severity = Info // charts give all their objects the same labels
		}
	case values != nil && !slices.Contains(values, value):
		r.effect = fmt.Sprintf("The label %s is %.64q, which is none of %s.", key, value, strings.Join(values, ", "))
		if r.fix = "Correct the value."; slices.Contains([]string{"false", "disabled", "disable", "off", "sidecar"}, value) && m.kind == fact.KindNamespace {
			r.severity = Info // it has the effect that was meant
		}
	}
	return r
}

// isMisspelt also takes a key that has only the wrong prefix.
func isMisspelt(key, name string) bool {
	_, short, _ := strings.Cut(name, "/")
	prefix, own, _ := strings.Cut(key, "/")
	return len(key) <= len(name)+2 && len(name) <= len(key)+2 && spell.Distance(key, name) <= 2 ||
		short != "" && short != "inject" && (key == short || own == short && strings.Contains(prefix, "istio"))
}

func (m *metadata) whereItBelongs(k known) string {
	if m.pods != nil && slices.Contains(k.kinds, fact.KindPod) {
		return "Move it to " + m.pods.path + "."
	}
	var kinds []string
	for _, kind := range k.kinds {
		kinds = append(kinds, string(kind))
	}
	return "Move it to one of: " + strings.Join(kinds, ", ") + "."
}

func (m *metadata) judgeAnnotation(key string) report {
	r := report{code: codeAnnotation, severity: Warning}
	prefix, _, _ := strings.Cut(key, "/")
	k, isKnown := knownAnnotations[key]
	_, isLabel := decidingLabels[key]
	_, labelled := m.labels[key]
	switch {
	case isLabel && !isKnown:
		if !labelled && !m.isReportedByTranslation(key) {
			r.effect, r.fix = key+" is a label, and has no effect as an annotation.", "Move it to the labels."
		}
	case !isKnown && prefix != "istio.io" && !strings.HasSuffix(prefix, ".istio.io"), strings.HasPrefix(prefix, "internal."):
	case !isKnown:
		r.effect, r.fix = fmt.Sprintf("Istio has no annotation %.320q.", key), "Correct it, or remove it."
		if near := spell.Nearest(key, slices.Sorted(maps.Keys(knownAnnotations))); spell.Distance(key, near) <= 3 {
			r.fix = "Did you mean " + near + "?"
		} else if m.pods == nil && !slices.Contains([]fact.Kind{fact.KindPod, fact.KindService, fact.KindNamespace}, m.kind) {
			r.severity = Info // Istio's list has few of those for its own kinds
		}
	case m.kind == fact.KindGateway, key == "istio.io/dry-run" && m.kind == fact.KindPeerAuthentication, key == fact.AnnotationRedirection:
		// A Gateway's pods and Service get them; the spec is invalid; entries may have it too.
	case len(k.kinds) > 0 && !slices.Contains(k.kinds, m.kind):
		if m.pods == nil || m.pods.annotations[key] != m.annotations[key] && m.pods.labels[key] != m.annotations[key] {
			r.effect, r.fix = fmt.Sprintf("The annotation %s has no effect on a %s.", key, m.kind), m.whereItBelongs(k)
		}
		if prefix == "kubernetes.io" {
			r.severity = Info // other controllers read it too
		}
	case annotationSyntax[key] != nil && !annotationSyntax[key](m.annotations[key]):
		r.effect, r.fix = fmt.Sprintf("The annotation %s has the invalid value %.100q.", key, m.annotations[key]), "Correct the value."
	case k.deprecated && !labelled:
		r.code, r.severity, r.effect, r.fix = codeDeprecated, Info, "Istio has deprecated the annotation "+key+".", "See Istio's reference for what replaces it."
	}
	return r
}

// annotationSyntax has the values that make the injector refuse a pod, or that ambit would pass over.
// The translation reports those of a sidecar's capture.
var annotationSyntax = map[string]func(string) bool{
	annotation.SidecarStatusPort.Name:                         isNumber(16),
	annotation.SidecarStatusReadinessInitialDelaySeconds.Name: isNumber(32),
	annotation.SidecarStatusReadinessPeriodSeconds.Name:       isNumber(32),
	annotation.SidecarStatusReadinessFailureThreshold.Name:    isNumber(32),
	annotation.PrometheusMergeMetrics.Name:                    isBool,
	annotation.SidecarProxyCPU.Name:                           isQuantity,
	annotation.SidecarProxyCPULimit.Name:                      isQuantity,
	annotation.SidecarProxyMemory.Name:                        isQuantity,
	annotation.SidecarProxyMemoryLimit.Name:                   isQuantity,
	annotation.ProxyConfig.Name:                               isProxyConfig,
	fact.AnnotationDNSCapture:                                 isBool,
	fact.AnnotationBypassInbound:                              isBool,
}

func isNumber(bits int) func(string) bool {
	return func(text string) bool {
		_, err := strconv.ParseUint(strings.TrimSpace(text), 10, bits)
		return err == nil
	}
}

func isBool(text string) bool { _, err := strconv.ParseBool(text); return err == nil }

func isQuantity(text string) bool {
	_, err := resource.ParseQuantity(text)
	return err == nil || text == ""
}

func isProxyConfig(text string) bool {
	data, err := yaml.YAMLToJSON([]byte(text))
	return err == nil && (string(data) == "null" || new(meshapi.ProxyConfig).UnmarshalJSON(data) == nil)
}
