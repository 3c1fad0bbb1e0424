package differential_test

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ambit-mesh/ambit/internal/testkit/clustergen"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

func keyOf(u *unstructured.Unstructured) fact.Key {
	return fact.Key{Kind: fact.Kind(u.GetKind()), Namespace: u.GetNamespace(), Name: u.GetName()}
}

func (r *rig) sync() {
	r.t.Helper()
	r.cluster.Sync(slices.AppendSeq(slices.Collect(maps.Values(r.state)), maps.Values(r.markers)))
}

// replace writes a whole state, and returns the keys of the old and the new.
func (r *rig) replace(objects []*unstructured.Unstructured) []fact.Key {
	touched := slices.Collect(maps.Keys(r.state))
	clear(r.state)
	for _, u := range objects {
		r.state[keyOf(u)] = u
	}
	r.sync()
	return slices.AppendSeq(touched, maps.Keys(r.state))
}

// play writes changes one by one, and returns their keys.
func (r *rig) play(changes []clustergen.Change) (touched []fact.Key) {
	for _, change := range changes {
		key := kinds.KeyOf(change.Object)
		touched = append(touched, key)
		if change.Deleted {
			delete(r.state, key)
			r.sync()
		} else {
			r.write(key, change.Object)
		}
	}
	return touched
}

func (r *rig) write(key fact.Key, o metav1.Object) {
	if slice, ok := o.(*discoveryv1.EndpointSlice); ok {
		o = r.withRealUIDs(slice)
	}
	u, err := clustergen.Unstructured(o)
	if err != nil {
		r.t.Fatal(err)
	}
	u.SetCreationTimestamp(metav1.Time{}) // or Sync would give every object a second of its own
	created := r.state[key] == nil
	ageGroup, aged := ageGroupOf(key)
	if created && aged {
		time.Sleep(time.Until(r.lastCreated[ageGroup].Truncate(time.Second).Add(time.Second)))
	}
	r.state[key] = u
	r.sync()
	if created && aged {
		r.lastCreated[ageGroup] = time.Now()
	}
	if created && key.Kind == fact.KindPod {
		pods := r.cluster.Dynamic().Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace(key.Namespace)
		live, err := pods.Get(r.t.Context(), key.Name, metav1.GetOptions{})
		if err != nil {
			r.t.Fatal(err)
		}
		r.uids[o.GetUID()] = live.GetUID()
	}
}

// ageGroupOf names the objects among which age can decide. istiod leaves a tie
// undefined, so no two of them may be created in the same second.
func ageGroupOf(key fact.Key) (ageGroup fact.Key, aged bool) {
	if key.Kind == fact.KindPeerAuthentication {
		return fact.Key{Kind: key.Kind, Namespace: key.Namespace}, true
	}
	return fact.Key{Kind: key.Kind}, key.Kind == fact.KindServiceEntry
}

func (r *rig) withRealUIDs(slice *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	slice = slice.DeepCopy()
	for _, e := range slice.Endpoints {
		if ref := e.TargetRef; ref != nil && r.uids[ref.UID] != "" {
			ref.UID = r.uids[ref.UID]
		}
	}
	return slice
}
