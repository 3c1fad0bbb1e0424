package manifest

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	networkingapi "istio.io/api/networking/v1alpha3"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// validate refuses values that an API server would, and that would otherwise
// reach a proxy. ztunnel cuts a port to 16 bits, and so would use another.
func validate(obj metav1.Object) error {
	var ports []int64
	entryPorts := func(w *networkingapi.WorkloadEntry) {
		for _, port := range slices.Sorted(maps.Values(w.GetPorts())) {
			ports = append(ports, int64(port))
		}
	}
	switch o := obj.(type) {
	case *corev1.Pod:
		for _, containers := range [][]corev1.Container{o.Spec.Containers, o.Spec.InitContainers} {
			for i := range containers {
				for _, p := range containers[i].Ports {
					ports = append(ports, int64(p.ContainerPort))
				}
			}
		}
	case *securityv1.PeerAuthentication:
		for _, port := range slices.Sorted(maps.Keys(o.Spec.GetPortLevelMtls())) {
			ports = append(ports, int64(port))
		}
	case *networkingv1.ServiceEntry:
		if len(o.Spec.GetHosts()) == 0 || slices.Contains(o.Spec.GetHosts(), "") {
			return errors.New("spec.hosts must list at least one host, and no empty one")
		}
		for _, p := range o.Spec.GetPorts() {
			ports = append(ports, int64(p.GetNumber()), int64(p.GetTargetPort()))
		}
		for _, endpoint := range o.Spec.GetEndpoints() {
			entryPorts(endpoint)
		}
	case *networkingv1.WorkloadEntry:
		entryPorts(&o.Spec)
	}
	if i := slices.IndexFunc(ports, func(port int64) bool { return port < 0 || port > math.MaxUint16 }); i >= 0 {
		return fmt.Errorf("port %d is outside 1 to 65535", ports[i])
	}
	return nil
}
