package kubetest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
)

// Compact drops etcd's history. The API server's watch cache keeps a history of
// its own, so call it between Stop and Resume to make old watches expire.
func (c *Cluster) Compact() {
	c.t.Helper()
	// A write first, so that every revision seen so far is dropped.
	revision := c.callEtcd("put", `{"key":"Y29tcGFjdA=="}`)
	c.callEtcd("compaction", fmt.Sprintf(`{"revision":%q,"physical":true}`, revision))
}

// callEtcd calls etcd's JSON gateway, and returns etcd's revision.
func (c *Cluster) callEtcd(method, body string) string {
	c.t.Helper()
	client := http.Client{Timeout: timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Post(c.server.EtcdURL()+"/v3/kv/"+method, "application/json", strings.NewReader(body))
	check(c.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	var answer struct{ Header struct{ Revision string } }
	if err := errors.Join(err, json.Unmarshal(text, &answer)); err != nil || resp.StatusCode != http.StatusOK {
		c.t.Fatalf("etcd %s: %s: %s: %v", method, resp.Status, text, err)
	}
	return answer.Header.Revision
}

// Backup saves etcd's data in place of any earlier backup, and restarts it.
func (c *Cluster) Backup() {
	c.t.Helper()
	c.copyEtcd("", ".backup")
}

// Restore takes etcd back to the last Backup, resource versions included, and restarts
// the API server. Sync still takes what it wrote since then to exist.
func (c *Cluster) Restore() {
	c.t.Helper()
	c.Stop()
	c.copyEtcd(".backup", "")
	c.Resume()
}

func (c *Cluster) copyEtcd(fromSuffix, toSuffix string) {
	c.t.Helper()
	c.do(func(ctx context.Context) error {
		return c.server.RestartEtcd(ctx, func(dir string) error {
			return errors.Join(os.RemoveAll(dir+toSuffix), os.CopyFS(dir+toSuffix, os.DirFS(dir+fromSuffix)))
		})
	})
}
