package kube

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func TestDaemonSetSelectsTheNode(t *testing.T) {
	terms := func(list string) string {
		return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" + list + "]}}}"
	}
	label := func(list string) string { return terms("{matchExpressions: [" + list + "]}") }
	const matches, fails = "{key: pool, operator: Exists}", "{key: zone, operator: Exists}"
	for spec, want := range map[string]bool{
		"{}":                           true,
		"affinity: {}":                 true,
		"affinity: {nodeAffinity: {}}": true,
		"nodeSelector: {pool: a}":      true,
		"nodeSelector: {pool: b}":      false,
		"nodeSelector: {zone: ''}":     false,

		"nodeSelector: {pool: a}\n" + label(fails):   false,
		"nodeSelector: {pool: b}\n" + label(matches): false,
		label(matches + ", " + fails):                false,
		terms("{}"):                                  false,

		terms("{matchExpressions: [" + fails + "]}, {matchExpressions: [" + matches + "]}"): true,
		terms("{matchFields: [{key: metadata.name, operator: In, values: [worker]}]}"):      true,
		terms("{matchFields: [{key: metadata.name, operator: NotIn, values: [worker]}]}"):   false,

		label("{key: pool, operator: In, values: [b, a]}"):  true,
		label("{key: zone, operator: In, values: ['']}"):    false,
		label("{key: pool, operator: NotIn, values: [a]}"):  false,
		label("{key: zone, operator: NotIn, values: ['']}"): true,
		label("{key: pool, operator: DoesNotExist}"):        false,
		label("{key: cores, operator: Gt, values: ['7']}"):  true,
		label("{key: cores, operator: Lt, values: ['8']}"):  false,
		label("{key: cores, operator: Lt, values: ['10']}"): true,
		label("{key: pool, operator: Lt, values: ['10']}"):  false,
		label("{key: pool, operator: Future}"):              true,
	} {
		var pod corev1.PodSpec
		if err := yaml.UnmarshalStrict([]byte(spec), &pod); err != nil {
			t.Fatal(err)
		}
		excluded, err := excludes(pod, metav1.ObjectMeta{Name: "worker", Labels: map[string]string{"pool": "a", "cores": "8"}})
		if excluded == want || (err != nil) != strings.Contains(spec, "Future") {
			t.Errorf("%s: excludes = %v, %v; want %v", spec, excluded, err, !want)
		}
	}
}
