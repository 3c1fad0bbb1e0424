package kubetest

import (
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Contexts returns the path of an administrator's kubeconfig that has a context for each cluster, and no current one.
func Contexts(t testing.TB, clusters map[string]*Cluster) string {
	t.Helper()
	configs := map[string]*rest.Config{}
	for name, c := range clusters {
		configs[name] = c.Config()
	}
	return ContextsFor(t, configs)
}

// ContextsFor is Contexts for any users with tokens.
func ContextsFor(t testing.TB, configs map[string]*rest.Config) string {
	t.Helper()
	all, path := clientcmdapi.NewConfig(), filepath.Join(t.TempDir(), "kubeconfig")
	for name, config := range configs {
		all.Clusters[name] = &clientcmdapi.Cluster{Server: config.Host, CertificateAuthorityData: config.CAData}
		all.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: config.BearerToken}
		all.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	}
	check(t, clientcmd.WriteToFile(*all, path))
	return path
}
