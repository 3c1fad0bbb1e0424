package cli_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	_ "k8s.io/client-go/plugin/pkg/client/auth" // as the programs do
)

func TestKubeconfigsThatLogIn(t *testing.T) {
	t.Parallel()
	token := "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp": 99999999999}`)) + ".c2ln"
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Authorization") != "Bearer "+token {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, `{"items": []}`)
	}))
	defer api.Close()
	credential := fmt.Sprintf(`{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": %q}}`, token)
	for _, user := range []string{
		fmt.Sprintf(`{auth-provider: {name: oidc, config: {client-id: ambit, idp-issuer-url: %q, id-token: %q}}}`, api.URL, token),
		// It takes longer than a request may.
		fmt.Sprintf(`{exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: sh, args: [-c, %q]}}`, "sleep 6; echo '"+credential+"'"),
	} {
		kubeconfig := saved(t, fmt.Sprintf(`---
{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}], users: [{name: u, user: %s}]}`, api.URL, user))
		says(t, "status --kubeconfig "+kubeconfig, 1, "none is running in")
	}
}
