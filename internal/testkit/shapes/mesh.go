package shapes

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Mesh is an ordinary cluster of Deployments, whose names are as long as a cloud's. Each has
// a policy, and Services of two ports with their EndpointSlices. A node has 30 pods.
type Mesh struct {
	Pods, Namespaces           int
	PodsPerApp, ServicesPerApp int
}

// Objects yields the cluster's objects.
func (m Mesh) Objects() iter.Seq[metav1.Object] {
	return func(yield func(metav1.Object) bool) {
		objects := Times(m.Namespaces, func(i int) metav1.Object { return fixture.Namespace(team(i), fact.LabelDataplaneMode+"=ambient") })
		for i := range m.nodes() {
			objects = append(objects, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node(i), Labels: map[string]string{
				corev1.LabelTopologyRegion: "eu-central-1", corev1.LabelTopologyZone: fmt.Sprintf("eu-central-1%c", 'a'+i%3),
			}}})
		}
		for first := 0; first < m.Pods; first += m.PodsPerApp {
			for _, o := range m.appendApp(objects, first) {
				if !yield(o) {
					return
				}
			}
			objects = nil
		}
	}
}

func (m Mesh) nodes() int { return m.Pods/30 + 1 }

func team(i int) string { return fmt.Sprintf("team-payments-%04d", i) }

func node(i int) string {
	return "ip-" + strings.ReplaceAll(fixture.IP(i), ".", "-") + ".eu-central-1.compute.internal"
}

// appendApp appends the app that begins with a pod.
func (m Mesh) appendApp(objects []metav1.Object, first int) []metav1.Object {
	const hash = "7d4b9c6f5d"
	app := first / m.PodsPerApp
	namespace, name := team(app%m.Namespaces), fmt.Sprintf("checkout-gateway-%05d", app)
	selector := "app.kubernetes.io/name=" + name
	var endpoints []discoveryv1.Endpoint
	for i := first; i < min(first+m.PodsPerApp, m.Pods); i++ {
		p := fixture.Pod(fmt.Sprintf("%s/%s-%s-%05x", namespace, name, hash, i), node(i%m.nodes()), fixture.IP(i),
			selector+",app.kubernetes.io/version=1.24.3,app.kubernetes.io/managed-by=Helm,pod-template-hash="+hash)
		p.UID, p.GenerateName = types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012x", i)), name+"-"+hash+"-"
		p.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: name + "-" + hash, Controller: new(true)}}
		p.Annotations, p.Spec.ServiceAccountName = map[string]string{fact.AnnotationRedirection: "enabled"}, name
		objects, endpoints = append(objects, p), append(endpoints, discoveryv1.Endpoint{
			Addresses: []string{p.Status.PodIP},
			// A decoder gives each object strings of its own.
			TargetRef: &corev1.ObjectReference{
				Kind: "Pod", Namespace: strings.Clone(namespace), Name: strings.Clone(p.Name), UID: types.UID(strings.Clone(string(p.UID))),
			},
		})
	}
	for i := range m.ServicesPerApp {
		path := fmt.Sprint(namespace, "/", name, "-", i)
		s := Service(path, 2, map[string]string{"app.kubernetes.io/name": name})
		s.Spec.ClusterIP = fixture.IP(1<<20 + app*m.ServicesPerApp + i)
		objects = append(objects, s)
		for some := range slices.Chunk(endpoints, 100) {
			slice := Slice(path, 0, 2)
			slice.Name, slice.Endpoints = fmt.Sprint(slice.Name, "-", len(objects)), some
			slice.Labels[discoveryv1.LabelManagedBy] = fact.SliceController
			objects = append(objects, slice)
		}
	}
	return append(objects, fixture.Policy(namespace+"/"+name, selector, "81"))
}
