package kubetest

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/lab/apiserver"
)

// StartSeveral returns clusters that have the CRDs.
func StartSeveral(t testing.TB, n int) []*Cluster {
	t.Helper()
	clusters := make([]*Cluster, n)
	for i := range clusters {
		clusters[i] = Start(t)
		clusters[i].InstallCRDs()
	}
	return clusters
}

// RemoteSecret returns a YAML document, to append to others, with the Secret that joins a cluster under an ID.
func RemoteSecret(t testing.TB, name, id string, config *rest.Config) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	check(t, apiserver.WriteKubeconfig(path, config))
	kubeconfig, err := os.ReadFile(path)
	check(t, err)
	return SecretOf(name, id, kubeconfig)
}

// SecretOf is RemoteSecret for any text as the kubeconfig.
func SecretOf(name, id string, kubeconfig []byte) string {
	return fmt.Sprintf("\n---\napiVersion: v1\nkind: Secret\nmetadata: {name: %s, namespace: istio-system, labels: {istio/multiCluster: 'true'}}\ndata: {%q: %q}\n",
		name, id, base64.StdEncoding.EncodeToString(kubeconfig))
}
