package observability_test

import (
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"strings"
	"testing"
)

// everyLinkLeadsSomewhere follows the demo's links from the page, and on from what they open: a few
// of each kind from each kind, since pods and changes never end.
func everyLinkLeadsSomewhere(t *testing.T, addr string) {
	const few = 3
	type page struct{ kind, path string }
	queue, followed, seen := []page{{"state", "state"}, {"edits", "changes?routine=false"}, {"pods", "changes?kind=Pod"}, {"search", "search?text=payments"}}, map[[2]string]int{}, map[string]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		at := queue[0]
		body, err := fetch("http://" + addr + "/dashboard/" + at.path)
		if err != nil || !json.Valid([]byte(body)) || strings.Contains(body, `"title":"Not found"`) || strings.Contains(body, `"label":"Forgotten"`) {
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
	for step := range maps.Keys(followed) {
		kinds[step[1]] = true
	}
	for _, kind := range []string{"Node", "Pod", "Service", "Workload", "Gateway", "AuthorizationPolicy", "change"} {
		if !kinds[kind] {
			t.Errorf("no link led to a %s: %v", kind, followed)
		}
	}
}
