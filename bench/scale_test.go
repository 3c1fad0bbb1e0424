package bench_test

import (
	"fmt"
	"testing"
	"time"

	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/bench"
	"github.com/ambit-mesh/ambit/bench/churn"
)

// BenchmarkPrepare makes and plans each scenario at one and ten times its pods and changes.
func BenchmarkPrepare(b *testing.B) {
	measure := func(name, scenario string, extend func(script *churn.Script, n int)) {
		for _, n := range []int{1000, 10_000} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					script, err := churn.New(scenario, churn.Size{Pods: n, Rate: float64(n) / 100, Duration: 15 * time.Second})
					if err != nil {
						b.Fatal(err)
					}
					extend(script, n)
					if _, err := bench.Prepare(b.Context(), script, bench.Config{Servers: []string{bench.Ambit}, Proxies: -1}); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
	for _, name := range churn.Names() {
		measure(name, name, func(*churn.Script, int) {})
	}
	measure("policies with no selector", "reference", func(script *churn.Script, n int) {
		for i := range n {
			meta := metav1.ObjectMeta{Namespace: script.Initial[0].GetName(), Name: fmt.Sprint("p", i)}
			script.Initial = append(script.Initial, &securityv1.AuthorizationPolicy{ObjectMeta: meta})
		}
	})
}
