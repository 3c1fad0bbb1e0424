package e2e

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/ambit-mesh/ambit/bench/churn"
	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// BenchmarkRealCluster keeps all of the reference workload, pods too, in a real
// API server. It times one pod's change from the start of its write until the last
// of 500 proxies has it. Run it with -benchtime 30x; loading takes minutes.
func BenchmarkRealCluster(b *testing.B) {
	const proxies = 500
	cluster := kubetest.Start(b)
	cluster.InstallCRDs()
	api, pods := cluster.Dynamic().Resource(podResource), load(b, cluster)
	server := serve(b, proctest.Build(b, "ambit"), "--kubeconfig", cluster.Kubeconfig())
	arrivals := make(chan struct{}, 2*proxies)
	await := func(n int) {
		for deadline := time.After(xdstest.Timeout); n > 0; n-- {
			select {
			case <-arrivals:
			case <-deadline:
				b.Fatalf("%d proxies were sent nothing", n)
			}
		}
	}
	for i := range proxies {
		subscribe(b, server.xds, pods[i].Spec.NodeName, arrivals)
		await(1)
	}

	var took, writes []time.Duration
	for i := 0; b.Loop(); i++ {
		time.Sleep(300 * time.Millisecond)
		pod, start := pods[i%len(pods)], time.Now()
		patch := fmt.Appendf(nil, `{"metadata": {"labels": {"service.istio.io/canonical-revision": "edit-%d"}}}`, i)
		if _, err := api.Namespace(pod.Namespace).Patch(b.Context(), pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			b.Fatal(err)
		}
		writes = append(writes, time.Since(start))
		await(proxies)
		took = append(took, time.Since(start))
	}
	slices.Sort(took)
	slices.Sort(writes)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took[len(took)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(took[len(took)-1].Seconds()*1000, "worst-ms")
	b.ReportMetric(writes[len(writes)/2].Seconds()*1000, "write-ms")
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", server.Pid()))
	for _, m := range regexp.MustCompile(`(VmHWM|VmRSS):\s*(\d+)`).FindAllSubmatch(status, -1) {
		kib, _ := strconv.ParseFloat(string(m[2]), 64)
		b.ReportMetric(kib/1024, string(m[1])+"-MiB")
	}
}

var podResource = corev1.SchemeGroupVersion.WithResource("pods")

func load(b *testing.B, cluster *kubetest.Cluster) (pods []*corev1.Pod) {
	script, err := churn.New("reference", churn.Size{})
	if err != nil {
		b.Fatal(err)
	}
	var others []*unstructured.Unstructured
	for _, obj := range script.Initial {
		if pod, ok := obj.(*corev1.Pod); ok {
			pods = append(pods, pod)
		} else {
			others = append(others, manifestOf(b, obj))
		}
	}
	cluster.Sync(others)

	group, ctx := errgroup.WithContext(b.Context())
	group.SetLimit(16)
	for _, pod := range pods {
		api, u := cluster.Dynamic().Resource(podResource).Namespace(pod.Namespace), manifestOf(b, pod)
		unstructured.RemoveNestedField(u.Object, "status", "qosClass") // the API server decides it
		group.Go(func() error {
			made, err := api.Create(ctx, u, metav1.CreateOptions{})
			if err == nil {
				made.Object["status"] = u.Object["status"]
				_, err = api.UpdateStatus(ctx, made, metav1.UpdateOptions{})
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		b.Fatal(err)
	}
	return pods
}

func manifestOf(b *testing.B, obj metav1.Object) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	text, err := json.Marshal(obj)
	if err = cmp.Or(err, json.Unmarshal(text, &u.Object)); err != nil {
		b.Fatal(err)
	}
	u.SetAPIVersion("v1")
	if u.SetKind(string(kinds.KeyOf(obj).Kind)); u.GetKind() == string(fact.KindAuthorizationPolicy) {
		u.SetAPIVersion("security.istio.io/v1")
	}
	u.SetCreationTimestamp(metav1.Time{})
	u.SetUID("")
	return u
}

// skimmer is a codec that reads only the type and the nonce of a response, so that
// 500 proxies cost little. The server puts those two first.
type skimmer struct{ encoding.CodecV2 }

func (skimmer) Unmarshal(data mem.BufferSlice, v any) error {
	head := make([]byte, 256)
	data.CopyTo(head)
	typeURL, n := protowire.ConsumeBytes(head[1:])
	nonce, _ := protowire.ConsumeBytes(head[1+max(n, 0)+1:])
	if !bytes.HasPrefix(typeURL, []byte("type.googleapis.com/")) {
		return fmt.Errorf("a response begins with %q", head)
	}
	ack := v.(*xdstest.Request)
	ack.TypeUrl, ack.ResponseNonce = string(typeURL), string(nonce)
	return nil
}

// subscribe starts a proxy that signals each Address response.
func subscribe(b *testing.B, addr, node string, arrivals chan<- struct{}) {
	conn, err := grpc.NewClient(addr, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(2<<20), grpc.WithStaticConnWindowSize(5<<20))
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { conn.Close() })
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(context.Background(),
		grpc.ForceCodecV2(skimmer{encoding.GetCodecV2("proto")}), grpc.MaxCallRecvMsgSize(200<<20))
	if err != nil {
		b.Fatal(err)
	}
	proxy := xdstest.Proxy{Model: xdstest.NewModel(), Node: node}
	for _, t := range []cache.Type{cache.Address, cache.Authorization} {
		if err := stream.Send(proxy.First(t)); err != nil {
			b.Fatal(err)
		}
	}
	go func() {
		for ack := new(xdstest.Request); stream.RecvMsg(ack) == nil && stream.Send(ack) == nil; {
			if ack.TypeUrl == cache.Address.URL() {
				arrivals <- struct{}{}
			}
		}
	}()
}
