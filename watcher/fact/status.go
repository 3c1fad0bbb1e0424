package fact

import (
	metaapi "istio.io/api/meta/v1alpha1"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// StatusKinds are those to whose status the controllers write.
var StatusKinds = []Kind{KindService, KindServiceEntry, KindWorkloadEntry, KindAuthorizationPolicy}

// A Status is what a writer of an object's status must know of it. It is no fact, since it changes
// with every write, but it is as immutable.
type Status struct {
	// Version is that of the API from which it was read.
	Version         string
	ResourceVersion string
	Generation      int64
	Conditions      []StatusCondition
	// Fact is the object as it is written, whatever its revision label. Err says why there is none.
	Fact Fact
	Err  error
	// Hosts and Addresses are the spec.hosts and status.addresses of a ServiceEntry, in their order.
	Hosts     []string
	Addresses []HostAddress
}

// A StatusCondition is an item of status.conditions, less its times.
type StatusCondition struct {
	Type               string                 `json:"type"`
	Status             metav1.ConditionStatus `json:"status"`
	Reason             string                 `json:"reason"`
	Message            string                 `json:"message"`
	ObservedGeneration int64                  `json:"observedGeneration,omitempty"`
}

// A HostAddress is an address that is allocated to a host of a ServiceEntry.
type HostAddress struct {
	Host  string `json:"host"`
	Value string `json:"value"`
}

// NewStatus takes an object of one of StatusKinds. It leaves Version, Fact and Err to the caller.
func NewStatus(obj metav1.Object) *Status {
	s := &Status{ResourceVersion: obj.GetResourceVersion(), Generation: obj.GetGeneration()}
	var conditions []*metaapi.IstioCondition
	switch o := obj.(type) {
	case *corev1.Service:
		for _, c := range o.Status.Conditions {
			s.Conditions = append(s.Conditions, StatusCondition{c.Type, c.Status, c.Reason, c.Message, c.ObservedGeneration})
		}
	case *networkingv1.ServiceEntry:
		conditions, s.Hosts = o.Status.GetConditions(), o.Spec.GetHosts()
		for _, a := range o.Status.GetAddresses() {
			s.Addresses = append(s.Addresses, HostAddress{a.GetHost(), a.GetValue()})
		}
	case *networkingv1.WorkloadEntry:
		conditions = o.Status.GetConditions()
	case *securityv1.AuthorizationPolicy:
		conditions = o.Status.GetConditions()
	}
	for _, c := range conditions {
		s.Conditions = append(s.Conditions,
			StatusCondition{c.GetType(), metav1.ConditionStatus(c.GetStatus()), c.GetReason(), c.GetMessage(), c.GetObservedGeneration()})
	}
	return s
}
