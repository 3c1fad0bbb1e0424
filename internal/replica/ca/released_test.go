package ca

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestTheSecretThatTheReleaseGeneratedStillSigns(t *testing.T) {
	var secret corev1.Secret
	text, err := os.ReadFile("testdata/istio-ca-secret.yaml")
	if err == nil {
		err = yaml.Unmarshal(text, &secret)
	}
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))) // within the root's life
		s, err := parseSigner(secret.Data, isGenerated(&secret))
		if err != nil {
			t.Fatal(err)
		}
		if err := s.check("cluster.local", []string{"ambit.istio-system.svc"}); err != nil {
			t.Error(err)
		}
		if got, want := encode(s.roots...), string(secret.Data["root-cert.pem"]); got != want || secret.Name != generatedSecret {
			t.Errorf("the Secret %s gives the roots %s, want %s", secret.Name, got, want)
		}
	})
}
