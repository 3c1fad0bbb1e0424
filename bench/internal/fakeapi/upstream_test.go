package fakeapi

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ambit-mesh/ambit/bench/churn"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
)

func TestEventsAreWrittenToARealAPIServer(t *testing.T) {
	kubetest.Binary(t, "etcd")
	kubetest.Binary(t, "kube-apiserver")
	service := func(namespace, name, ingress string) *corev1.Service {
		s := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: "from-the-script"}}
		s.Spec.Type, s.Spec.Ports = corev1.ServiceTypeLoadBalancer, []corev1.ServicePort{{Port: 80}}
		s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{Hostname: ingress}}
		return s
	}
	events := []churn.Event{
		{Object: service("late", "new", "one")}, // before its namespace
		{Object: &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "late"}}},
		{Object: service("shop", "edited", "two")},
		{Object: service("shop", "edited", "three")},
		{Object: service("shop", "gone", "one"), Deleted: true},
	}
	script, err := Encode(&churn.Script{
		Initial: []metav1.Object{service("shop", "edited", "one"), service("shop", "gone", "one")},
		Phases:  []churn.Phase{{Events: events}},
	}, true)
	if err != nil {
		t.Fatal(err)
	}
	s, err := Start(t.Context(), script, func(err error) { t.Error(err) })
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	services := s.upstream.server.Dynamic().Resource(corev1.SchemeGroupVersion.WithResource("services"))
	// Another writer makes the first update conflict.
	if _, err := services.Namespace("shop").Patch(t.Context(), "edited", types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), metav1.PatchOptions{}); err != nil {
		t.Fatal(err)
	}
	for i := range events {
		s.Play(i, func() {})
	}
	s.Flush()

	for key, want := range map[types.NamespacedName]string{{Namespace: "late", Name: "new"}: "one", {Namespace: "shop", Name: "edited"}: "three"} {
		live, err := services.Namespace(key.Namespace).Get(t.Context(), key.Name, metav1.GetOptions{})
		if err != nil {
			t.Fatal(err)
		}
		if got, _, _ := unstructured.NestedSlice(live.Object, "status", "loadBalancer", "ingress"); len(got) != 1 || got[0].(map[string]any)["hostname"] != want {
			t.Errorf("%s has the ingress %v, want %s", key, got, want)
		}
	}
	if _, err := services.Namespace("shop").Get(t.Context(), "gone", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("get the deleted Service: %v, want not found", err)
	}
}
