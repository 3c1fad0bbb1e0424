package server

import (
	"fmt"
	"strings"
	"testing"
	"time"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/cache"
)

// exchange sends a response with some policies, of which "-name" is a removal, and answers it: with a NACK if there is a reason.
func exchange(t *testing.T, w *window, reason string, names ...string) string {
	var response discovery.DeltaDiscoveryResponse
	for _, name := range names {
		if gone, removed := strings.CutPrefix(name, "-"); removed {
			response.RemovedResources = append(response.RemovedResources, gone)
		} else {
			response.Resources = append(response.Resources, &discovery.Resource{Name: name, Version: "v"})
		}
	}
	part, err := proto.Marshal(&response)
	if err != nil {
		t.Fatal(err)
	}
	var nack *Rejection
	if reason != "" {
		nack = &Rejection{Reason: reason, At: time.Unix(int64(w.sequence), 0)}
	}
	w.answer(w.add(nil, 1, sent{typ: cache.Authorization, parts: [][]byte{part}, size: len(part), last: true}), nack, []byte(reason), func(Delivery) {})
	var standing []string
	for _, s := range w.rejections.standing() {
		standing = append(standing, fmt.Sprint(s.Resources[:min(len(s.Resources), 3)]))
	}
	return strings.Join(standing, " ")
}

func TestARejectionStandsUntilItsResourceIsAccepted(t *testing.T) {
	var w window
	for i, step := range []struct{ reason, names, want string }{
		{"a/x: unknown action; a/y: bad scope", "a/x a/y a/fine", "[a/x a/y]"},
		{"", "a/unrelated a/fine", "[a/x a/y]"},
		{"no names here", "a/z -a/old", "[a/x a/y] [a/z]"},
		{"a/y: still bad", "a/x a/y", "[a/z] [a/y]"},
		{"", "-a/y", "[a/z]"},
		{"", "a/z", ""},
		{"no", "-a/z", "[a/z]"},
	} {
		if got := exchange(t, &w, step.reason, strings.Fields(step.names)...); got != step.want {
			t.Fatalf("step %d: got %q, want %q", i, got, step.want)
		}
	}
}

func TestRejectionsOfLargeResponses(t *testing.T) {
	var many []string
	for i := range 20_000 {
		many = append(many, fmt.Sprintf("a/policy-%05d", i))
	}
	var w window
	if got := exchange(t, &w, "a/policy-00007: bad", many...); got != "[a/policy-00007]" {
		t.Errorf("one that is named: got %q", got)
	}
	if got := exchange(t, &w, "bad", many...); got != "[]" || len(w.rejections.byName) > maxRejectedBytes/64 {
		t.Errorf("more than can be kept: got %q, with %d names", got, len(w.rejections.byName))
	}
	if got := exchange(t, &w, "", many...); got != "[]" {
		t.Errorf("what was not traced must go on standing: got %q", got)
	}
}
