package cmdutil_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

func TestABadKubeconfigIsExplainedWithoutItsSecrets(t *testing.T) {
	const user = "{name: u, user: {token: hush}}"
	for _, c := range []struct{ cluster, users, want string }{
		{"c", user + ", " + user, `duplicate name "u"`},
		{"c", "{name: u, user: {{token: hush}}}", "invalid map key"},
		{"c", "{name: u, user: {token: !!int hush}}", "cannot decode"},
		{"c", "{name: u, user: {token: *hush}}", "unknown anchor"},
		{"c", "{name: u, user: {token: [hush]}}", "users.user.token"},
		{"other", user, `its context "east" names a cluster that it lacks`},
	} {
		path := filepath.Join(t.TempDir(), "kubeconfig")
		text := fmt.Sprintf("contexts: [{name: east, context: {cluster: %s, user: u}}]\nclusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]\nusers: [%s]", c.cluster, c.users)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := cmdutil.KubeContext(path, "east"); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("for the users %s: got %v, want %q and no token", c.users, err, c.want)
		}
	}
}
