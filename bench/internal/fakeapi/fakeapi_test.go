package fakeapi

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/bench/churn"
)

// A list's pages are of one version, and a watch from that version has all that
// came after, as client-go reads them.
func TestPagedListThenWatch(t *testing.T) {
	pod := func(name string, phase corev1.PodPhase) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}, Status: corev1.PodStatus{Phase: phase}}
	}
	const running, failed = corev1.PodRunning, corev1.PodFailed
	events := []churn.Event{{Object: pod("e", running)}, {Object: pod("a", failed)}, {Object: pod("b", running)}, {Object: pod("d", running), Deleted: true}}
	script, err := Encode(&churn.Script{
		Initial: []metav1.Object{pod("d", running), pod("c", failed), pod("b", running), pod("a", running)},
		Phases:  []churn.Phase{{Events: events}},
	}, false)
	if err != nil {
		t.Fatal(err)
	}
	f, err := Start(t.Context(), script, func(err error) { t.Error(err) })
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	config := f.Config()
	config.APIPath, config.Timeout = "/api", 2*time.Minute
	config.ContentConfig = rest.ContentConfig{
		GroupVersion: &corev1.SchemeGroupVersion, ContentType: runtime.ContentTypeProtobuf, NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
	}
	client, err := rest.RESTClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	request := func() *rest.Request {
		return client.Get().Resource("pods").Param("fieldSelector", "status.phase!=Failed")
	}

	var got string
	var page corev1.PodList
	for first := true; first || page.Continue != ""; first = false {
		result := request().Param("limit", "2").Param("continue", page.Continue).Do(t.Context())
		if page = (corev1.PodList{}); result.Into(&page) != nil {
			t.Fatal(result.Into(&page))
		}
		for _, p := range page.Items {
			got += p.Name
		}
		got += " "
		for i := 0; first && i < len(events); i++ {
			f.Play(i, func() {})
		}
	}
	w, err := request().Param("watch", "true").Param("resourceVersion", page.ResourceVersion).Param("timeoutSeconds", "1").Watch(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for event := range w.ResultChan() {
		if event.Type == watch.Error {
			t.Fatal(event.Object)
		}
		got += string(event.Type) + ":" + event.Object.(*corev1.Pod).Name + " "
	}
	if want := "ab d ADDED:e DELETED:a MODIFIED:b DELETED:d "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
