package fact

import (
	"strings"
	"testing"

	meshapi "istio.io/api/mesh/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func readMeshText(text string) (Fact, error) {
	return Reader{}.ReadMesh(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "istio-system", Name: "istio"},
		Data:       map[string]string{"mesh": text, "meshNetworks": "networks: {}"},
	})
}

func TestMeshMistakesAreUnreadable(t *testing.T) {
	for text, want := range map[string]string{
		"RootNamespace: a":                             `did you mean "rootNamespace"`,
		"root-namespace: a":                            `did you mean "rootNamespace"`,
		"meshConfig.rootNamespace: a":                  `did you mean "rootNamespace"`,
		"trustDomain: a\ntrustdomian: b":               `line 2 of the text: "trustdomian"`,
		"trustDomainAlias: [a]":                        `did you mean "trustDomainAliases"`,
		"discoverySelector: []":                        `did you mean "discoverySelectors"`,
		"discoverySelectors: [{matchLabel: {a: b}}]":   `did you mean "matchLabels"`,
		"discoverySelectors: [{team: red}]":            `"team" is not a field`,
		"serviceEntryVisibility: {polices: []}":        `did you mean "policies"`,
		"meshConfig:\n  rootNamespace: a":              "at the top level",
		"mesh: |\n  rootNamespace: a":                  "at the top level",
		"spec: {values: {trustDomain: a}}":             "at the top level",
		"defaultConfig:\n  rootNamespace: a":           "at the top level",
		"accessLogFile: a\n---\nrootNamespace: a":      "at the top level",
		"---\n# none\n---\nrootNamespace: a":           "at the top level",
		"rootNamespace: a\nrootNamespace: b":           "given twice",
		"rootNamespace: a\nroot_namespace: b":          "given twice",
		"rootNamespace:":                               "has no value",
		"rootNamespace: null":                          "has no value",
		"trustDomain: ~":                               "has no value",
		"rootNamespace: Policies":                      "name of a namespace",
		"trustDomain: a\n---\n[":                       "document",
		"trustDomain: a\ndiscoverySelectors: [unclose": "yaml",
	} {
		if _, err := readMeshText(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestMeshTextWithoutMistakesIsRead(t *testing.T) {
	texts := []string{
		"root_namespace: a",
		"\ufeff---\r\nrootNamespace: a\r\n---\r\n",
		`{"rootNamespace": "a"}`,
		"rootNamespace: a\nsomeFutureField: {namespace: b}\naccessLogFile: a\naccessLogFile: b",
		"rootNamespace: a\ndefaultConfig: {proxyMetadata: {TRUST_DOMAIN: b}}\ncaCertificates: [{pem: x, trustDomains: [b]}]",
		"rootNamespace: a\ndiscoverySelectors: [{matchLabels: {trustDomain: b}}]",
		"shared: &shared {rootNamespace: a}\n<<: *shared",
	}
	fields := (*meshapi.MeshConfig)(nil).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if f := fields.Get(i); f.JSONName() != "rootNamespace" && f.JSONName() != "trustDomain" {
			texts = append(texts, "rootNamespace: a\n"+f.JSONName()+": null", "rootNamespace: a\n"+f.TextName()+": null")
		}
	}
	for _, text := range texts {
		if f, err := readMeshText(text); err != nil || f.(*Mesh).RootNamespace != "a" {
			t.Errorf("%q: got %+v, %v", text, f, err)
		}
	}
}
