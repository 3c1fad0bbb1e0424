package clustergen

import (
	"encoding/json"

	typeapi "istio.io/api/type/v1beta1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Unstructured returns an object as it would be written in a manifest. Unlike
// plain JSON encoding, it keeps a policy's "matchLabels: {}".
func Unstructured(o metav1.Object) (*unstructured.Unstructured, error) {
	text, err := json.Marshal(o)
	if err != nil {
		return nil, err
	}
	u := &unstructured.Unstructured{}
	if err := u.UnmarshalJSON(text); err != nil {
		return nil, err
	}
	var selector *typeapi.WorkloadSelector
	switch p := o.(type) {
	case *securityv1.AuthorizationPolicy:
		selector = p.Spec.GetSelector()
	case *securityv1.PeerAuthentication:
		selector = p.Spec.GetSelector()
	}
	if labels := selector.GetMatchLabels(); labels != nil {
		err = unstructured.SetNestedStringMap(u.Object, labels, "spec", "selector", "matchLabels")
	}
	return u, err
}
