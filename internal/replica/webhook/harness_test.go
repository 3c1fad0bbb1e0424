package webhook_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/ambit-mesh/ambit/internal/lab/istiod"
	"github.com/ambit-mesh/ambit/internal/lab/netns"
	"github.com/ambit-mesh/ambit/internal/replica/webhook"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

func TestMain(m *testing.M) {
	if os.Getenv(istiod.Env) != "" {
		if err := netns.Enter(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	os.Exit(m.Run())
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A rig is a Webhook on a cluster in memory.
type rig struct {
	*webhook.Webhook
	cluster *watcher.Memory
	ready   bool
}

func newRig(reader fact.Reader, objects ...metav1.Object) *rig {
	w, cluster := watcher.NewMemory(watcher.Options{Reader: reader})
	cluster.Apply(objects...)
	opts := pushgen.Options{MatchIstiod: reader.MatchIstiod, Enrollment: enroll.DefaultConfig(), Budgets: pushgen.Budgets{Object: 64 << 10}}
	gen := pushgen.New(opts)
	gen.Apply(w.Facts())
	var mu sync.Mutex
	r := &rig{cluster: cluster, ready: true}
	r.Webhook = webhook.New(webhook.Parts{
		Watcher: w, Pushgen: opts, GuardImage: "ambit:test", Ready: func() bool { return r.ready },
		Trial: func(c fact.Change) *pushgen.Trial {
			mu.Lock()
			defer mu.Unlock()
			return gen.Trial(c)
		},
	})
	return r
}

// object returns the JSON of shop/a. metadata and spec are in YAML's flow style.
func object(kind, metadata, spec string) []byte {
	version := map[string]string{"Deployment": "apps/v1", "CronJob": "batch/v1"}[kind]
	if k := kinds.Named(fact.Kind(kind)); k != nil {
		version = k.APIVersion()
	}
	return must(yaml.YAMLToJSON(fmt.Appendf(nil, "{apiVersion: %s, kind: %s, spec: %s, metadata: {name: a, namespace: shop, %s}}", version, kind, spec, metadata)))
}

// reviewOf returns the review of a creation or, with an old version, of an update.
func reviewOf(data, old []byte) []byte {
	var head metav1.PartialObjectMetadata
	_ = json.Unmarshal(data, &head) // a test may send what is no object
	req := &admissionv1.AdmissionRequest{
		UID: "1", Kind: metav1.GroupVersionKind(head.GroupVersionKind()), Namespace: head.Namespace, Name: head.Name,
		Operation: admissionv1.Create, Object: runtime.RawExtension{Raw: data}, OldObject: runtime.RawExtension{Raw: old},
	}
	if old != nil {
		req.Operation = admissionv1.Update
	}
	return must(json.Marshal(admissionv1.AdmissionReview{TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"}, Request: req}))
}

func (r *rig) post(path string, body []byte) *httptest.ResponseRecorder {
	out := httptest.NewRecorder()
	r.ServeHTTP(out, httptest.NewRequest(http.MethodPost, path, bytes.NewReader(body)))
	return out
}

func responseIn(t testing.TB, body []byte) *admissionv1.AdmissionResponse {
	t.Helper()
	var review admissionv1.AdmissionReview
	if err := json.Unmarshal(body, &review); err != nil || review.Response == nil || review.Response.UID != "1" {
		t.Fatalf("the answer is %s", body)
	}
	return review.Response
}

func (r *rig) ask(t *testing.T, path string, data, old []byte) *admissionv1.AdmissionResponse {
	t.Helper()
	return responseIn(t, r.post(path, reviewOf(data, old)).Body.Bytes())
}

// outcome is "ok", or begins with "refused: " or "warned: ".
func outcome(a *admissionv1.AdmissionResponse) string {
	if !a.Allowed {
		return "refused: " + a.Result.Message
	} else if len(a.Warnings) > 0 {
		return "warned: " + strings.Join(a.Warnings, "\n")
	}
	return "ok"
}
