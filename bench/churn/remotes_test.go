package churn

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestRemotesHaveTheirStatedSizeAndNoAddressTwice(t *testing.T) {
	script := build(t, "reference", Size{Pods: 4000, Remotes: 2, OneNetwork: true})
	owners := map[string]string{}
	claim := func(obj metav1.Object) (pods, services int) {
		var address string
		switch o := obj.(type) {
		case *corev1.Pod:
			address, pods = o.Status.PodIP, 1
		case *corev1.Service:
			address, services = o.Spec.ClusterIP, 1
		case *corev1.Node:
			address = o.Name
		default:
			return 0, 0
		}
		if owner, ok := owners[address]; ok && owner != string(obj.GetUID()) {
			t.Fatalf("%s is used twice", address)
		}
		owners[address] = string(obj.GetUID())
		return pods, services
	}
	for _, cluster := range append(script.Remotes, Remote{Initial: script.Initial}) {
		var pods, services int
		for _, obj := range cluster.Initial {
			p, s := claim(obj)
			pods, services = pods+p, services+s
		}
		if pods != 4000 || services != 300 {
			t.Errorf("cluster %q has %d pods and %d Services", cluster.ID, pods, services)
		}
	}
	for _, phase := range script.Phases {
		for _, e := range phase.Events {
			claim(e.Object)
		}
	}
}
