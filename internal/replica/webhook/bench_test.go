package webhook_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/replica/webhook"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

const benchPods = 20_000

// benchPod is one of 1,000 applications. Half are in shop, each with a label of its own as in a
// StatefulSet, which is the most work for a selector. The rest are in 100 other namespaces.
func benchPod(i int, ready bool) metav1.Object {
	namespace, labels := fmt.Sprint("ns-", i/20%100), fmt.Sprintf("app=app-%d,tier=back", i/20)
	if i < benchPods/2 {
		namespace, labels = "shop", fmt.Sprint(labels, ",index=", i)
	}
	pod := fixture.Pod(fmt.Sprint(namespace, "/pod-", i), fmt.Sprint("node-", i%500), fixture.IP(i), labels)
	if !ready {
		return fixture.Unready(pod)
	}
	return pod
}

func benchCluster() (*watcher.Watcher, *watcher.Memory) {
	w, cluster := watcher.NewMemory(watcher.Options{})
	cluster.Apply(fixture.Namespace("shop", guarded))
	for i := range benchPods {
		pod := benchPod(i, true)
		if cluster.Apply(pod); i%20 == 0 {
			path, selector := fmt.Sprint(pod.GetNamespace(), "/app-", i/20), fmt.Sprint("app=app-", i/20)
			cluster.Apply(fixture.Service(path, fmt.Sprintf("10.96.%d.%d", i/20>>8, i/20&255), selector), fixture.Policy(path, selector, "80"))
		}
	}
	return w, cluster
}

var benchCases = []struct {
	name, path string
	data       []byte
}{
	{"pod", "/pods", object("Pod", "labels: {app: app-1}", `{containers: [{name: app, image: app, ports: [{containerPort: 80}], env: [{name: A, value: b}], resources: {limits: {cpu: 1, memory: 1Gi}}}]}`)},
	{"policy", "/validate", object("AuthorizationPolicy", "", `{selector: {matchLabels: {app: app-1}}, rules: [{from: [{source: {namespaces: [a]}}], to: [{operation: {ports: ["80"]}}]}, {to: [{operation: {methods: [GET]}}]}]}`)},
	{"policy-of-10000-pods", "/validate", object("AuthorizationPolicy", "", "{selector: {matchLabels: {tier: back}}, rules: [{}]}")},
	{"root-policy-of-no-pod", "/validate", bytes.Replace(object("AuthorizationPolicy", "", "{selector: {matchLabels: {app: none}}}"), []byte("shop"), []byte("istio-system"), 1)},
	{"peer-authentication", "/validate", object("PeerAuthentication", "", `{selector: {matchLabels: {app: app-1}}, portLevelMtls: {"80": {mode: STRICT}}}`)},
	{"entry", "/validate", object("ServiceEntry", "labels: {app: app-1}", "{hosts: [a.example.com], resolution: DNS, ports: [{name: https, number: 443, protocol: TLS}]}")},
}

// BenchmarkAdmission times reviews over TLS, one at a time, while 500 pods change each second.
func BenchmarkAdmission(b *testing.B) {
	chain, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	files := replica.TLSConfig{Addr: "127.0.0.1:0", CertFile: filepath.Join(b.TempDir(), "crt"), KeyFile: filepath.Join(b.TempDir(), "key")}
	if err != nil || os.WriteFile(files.CertFile, chain, 0o600) != nil || os.WriteFile(files.KeyFile, key, 0o600) != nil {
		b.Fatal("cannot make a certificate", err)
	}
	w, cluster := benchCluster()
	cluster.Apply(fixture.Namespace("istio-system", ""))
	r := servetest.Start(b, w, replica.Config{
		TLS: files, Cluster: &rest.Config{Host: proctest.FreeAddr(b)}, // only a token would be sent there, and no caller has one
		Webhook: replica.WebhookConfig{Addr: "127.0.0.1:0", GuardImage: "ambit"}, Pushgen: pushgen.Options{Enrollment: enroll.DefaultConfig()},
	})
	<-r.Synced()
	ctx, stop := context.WithCancel(b.Context())
	var churn sync.WaitGroup
	defer churn.Wait()
	defer stop()
	churn.Go(func() {
		for i, start := 0, time.Now(); pause.For(ctx, time.Until(start.Add(time.Duration(i)*2*time.Millisecond))); i++ {
			cluster.Apply(benchPod(i*7919%benchPods, i/benchPods%2 == 1))
		}
	})

	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: must(cert.NewPoolFromBytes(chain))}}}
	defer client.CloseIdleConnections()
	for _, c := range benchCases {
		b.Run(c.name, func(b *testing.B) {
			review := reviewOf(c.data, nil)
			var took []time.Duration
			for b.Loop() {
				start := time.Now()
				resp := must(client.Post("https://"+r.WebhookAddr()+c.path, "application/json", bytes.NewReader(review))) //nolint:bodyclose // it is, below
				body := must(io.ReadAll(resp.Body))
				resp.Body.Close()
				if took = append(took, time.Since(start)); !bytes.Contains(body, []byte(`"allowed":true`)) {
					b.Fatalf("%s", body)
				}
			}
			slices.Sort(took)
			b.ReportMetric(took[len(took)/2].Seconds()*1000, "p50-ms")
			b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "p99-ms")
		})
	}
	if stats := r.Webhook.Stats(); stats[webhook.Unready] > 0 {
		b.Errorf("%d reviews were allowed unread", stats[webhook.Unready])
	}
}

// BenchmarkHold times the only part of a review during which the pipeline waits.
func BenchmarkHold(b *testing.B) {
	w, cluster := benchCluster()
	cluster.Apply(fixture.Namespace("istio-system", ""))
	gen := pushgen.New(pushgen.Options{Enrollment: enroll.DefaultConfig()})
	gen.Apply(w.Facts())
	for _, c := range benchCases[1:] {
		b.Run(c.name, func(b *testing.B) {
			var head metav1.TypeMeta
			_ = json.Unmarshal(c.data, &head) // it was encoded above
			change := must(w.Read(kinds.Named(fact.Kind(head.Kind)), c.data)).Change
			for b.Loop() {
				gen.Trial(change)
			}
		})
	}
}
