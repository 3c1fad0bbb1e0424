package observability_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/watcher"
)

// everyLinkLeadsSomewhere follows the links from the page, and on from what they open: a few
// of each kind from each kind, since pods and changes never end. It must come to each of some kinds.
func everyLinkLeadsSomewhere(t *testing.T, addr string, want ...string) {
	const few = 3
	type page struct{ kind, path string }
	queue, followed, seen := []page{{"state", "state"}, {"edits", "changes?routine=false"}, {"pods", "changes?kind=Pod"}, {"search", "search?text=payments"}}, map[[2]string]int{}, map[string]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		at := queue[0]
		body, err := fetch("http://" + addr + "/dashboard/" + at.path)
		if err != nil || !json.Valid([]byte(body)) || strings.Contains(body, `"title":"Not found"`) || strings.Contains(body, `"label":"Forgotten"`) ||
			at.kind == "ConfigMap" && !strings.Contains(body, `"title":"Findings"`) {
			t.Errorf("%s leads to %s (%v)", at.path, body, err)
		}
		for _, link := range regexp.MustCompile(`\{"kind":"(\w+)","name":"([^"]+)"(?:,"at":"(\d+)")?\}`).FindAllStringSubmatch(body, -1) {
			to := page{link[1], "details?" + url.Values{"kind": {link[1]}, "name": {link[2]}, "at": {link[3]}}.Encode()}
			if link[3] != "" {
				to.kind = "change"
			}
			if step := [2]string{at.kind, to.kind}; !seen[to.path] && followed[step] < few {
				followed[step]++
				queue, seen[to.path] = append(queue, to), true
			}
		}
	}
	kinds := map[string]bool{}
	for step := range followed {
		kinds[step[1]] = true
	}
	for _, kind := range want {
		if !kinds[kind] {
			t.Errorf("no link led to a %s: %v", kind, followed)
		}
	}
}

func TestTheLinksOfBrokenObjectsLeadSomewhere(t *testing.T) {
	path := filepath.Join(t.TempDir(), "objects.yaml")
	const objects = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system}, data: {mesh: '%s'}}
---
{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: odd, namespace: shop}, spec: {action: CUSTOM, provider: {name: p}, rules: [{}]}}
---
{apiVersion: networking.istio.io/v1, kind: ServiceEntry, metadata: {name: odd, namespace: shop}, spec: {hosts: [a.example], addresses: [nonsense]}}
`
	check(t, os.WriteFile(path, fmt.Appendf(nil, objects, "{}"), 0o600))
	w, err := watcher.NewManifests(path, watcher.Options{Log: slog.New(slog.DiscardHandler)})
	check(t, err)
	r := servetest.Start(t, w, replica.Config{})
	check(t, os.WriteFile(path, fmt.Appendf(nil, objects, "discoverySelectors: 5"), 0o600))
	xdstest.Eventually(t, func() error {
		if state, _ := fetch("http://" + r.HTTPAddr() + "/dashboard/state"); !strings.Contains(state, "ConfigMap") {
			time.Sleep(100 * time.Millisecond)
			return fmt.Errorf("the state is %s", state)
		}
		return nil
	})
	everyLinkLeadsSomewhere(t, r.HTTPAddr(), "ConfigMap", "AuthorizationPolicy", "ServiceEntry")
}
