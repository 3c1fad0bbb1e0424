package cli_test

import (
	"path/filepath"
	"testing"
)

func TestWrongTLSFlagsExitWithTwo(t *testing.T) {
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "none"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	const tls, files = " --tls-addr 127.0.0.1:0", " --tls-cert-file c --tls-key-file k"
	for line, want := range map[string]string{
		"--ca --manifests m" + tls:          "--ca keeps its key in a cluster",
		"--manifests m" + tls + files:       "needs a cluster to review tokens",
		"--manifests m --balance":           "--balance keeps Leases",
		"--ca":                              "--ca needs --tls-addr",
		"--ca" + tls:                        "no cluster is configured",
		"--ca" + tls + files:                "cannot go with --tls-cert-file",
		"--ca --tls-addr nonsense":          "not HOST:PORT",
		"--ca --tls-hosts a_b" + tls:        "neither a DNS name",
		"--ca --token-audiences=" + tls:     "at least one audience",
		"--ca --reader-accounts x" + tls:    "not NAMESPACE/NAME",
		"--tls-cert-file c" + tls:           "given together",
		"--tls-hosts a" + tls + files:       "--tls-hosts needs --ca",
		"--ca-root-configmap a":             "--ca-root-configmap needs --ca",
		"--ca --ca-root-configmap A" + tls:  "not the name of a ConfigMap",
		"--reader-accounts a/b":             "needs --tls-addr",
		"--balance-group a":                 "needs --balance",
		"--balance --balance-group Not/One": "not a DNS label",
		tls:                                 "needs a certificate",
		files:                               "needs --tls-addr",
		"--ca --reader-accounts istio-system/ztunnel" + tls: "an account has one role",
	} {
		t.Run(line, func(t *testing.T) { invoke(t, "serve --xds-addr= --http-addr= "+line).expect(t, 2, "", want) })
	}
}
