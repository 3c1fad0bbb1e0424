package churn

import (
	"bytes"
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ambit-mesh/ambit/bench/churn/internal/scrub"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

func nodeRecorder(out *writer, abort context.CancelCauseFunc) *recorder {
	return &recorder{kind: kinds.Named(fact.KindNode), scrubber: scrub.New(false), out: out, log: quietLog, abort: abort, recorded: map[fact.Key]*scrubbed{}}
}

func node(name, uid, version string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"name": name, "uid": uid, "resourceVersion": version}}}
}

func TestASecondListRecordsAGapAndTheDifferences(t *testing.T) {
	var out bytes.Buffer
	r := nodeRecorder(newWriter(&out, false, maxWeight), func(err error) { t.Error(err) })
	for _, list := range [][]any{
		{r.scrub(node("same", "1", "1")), r.scrub(node("edited", "2", "1")), r.scrub(node("recreated", "3", "1")), r.scrub(node("gone", "4", "1"))},
		{r.scrub(node("same", "1", "1")), r.scrub(node("edited", "2", "2")), r.scrub(node("recreated", "5", "2"))},
	} {
		if err := r.Replace(list, ""); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := r.out.flush(); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, m := range regexp.MustCompile(`"(?:op|name)":"(\w+)"`).FindAllStringSubmatch(unzip(t, out.Bytes()), -1) {
		got = append(got, m[1])
	}
	const want = "put same put edited put recreated put gone gap put edited delete recreated put recreated delete gone"
	if strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAFullRecordingIsAborted(t *testing.T) {
	ctx, abort := context.WithCancelCause(t.Context())
	r := nodeRecorder(newWriter(&bytes.Buffer{}, false, 8<<10), abort)
	for i := range 100 {
		_ = r.Add(node("n"+strconv.Itoa(i), "1", "1")) // as a Reflector, which only logs the error
	}
	if err := context.Cause(ctx); !errors.Is(err, errFull) {
		t.Errorf("got %v, want %v", err, errFull)
	}
}
