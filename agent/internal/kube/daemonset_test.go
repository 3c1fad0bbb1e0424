package kube

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestSelects(t *testing.T) {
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
		if got := selects(&pod, "worker", map[string]string{"pool": "a", "cores": "8"}); got != want {
			t.Errorf("%s: got %v, want %v", spec, got, want)
		}
	}
}
