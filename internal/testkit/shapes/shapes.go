// Package shapes makes inputs whose cost could outgrow their size, for tests and benchmarks.
package shapes

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	networkingapi "istio.io/api/networking/v1alpha3"
	securityapi "istio.io/api/security/v1beta1"
	typeapi "istio.io/api/type/v1beta1"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Shape is a family of inputs of one namespace, whose size grows in step with n.
type Shape struct {
	Name string
	// Size is a modest n. Ten times it is the size that matters.
	Size int
	// Refused says that the default budgets refuse something at ten times Size.
	Refused bool
	Make    func(namespace string, n int) []metav1.Object
}

// All returns every shape.
func All() []Shape {
	type objects = []metav1.Object
	return []Shape{
		{"hosts x endpoints x ports", 410, true, func(ns string, n int) objects { return objects{Entry(ns+"/big", 256, n, 64, 0)} }},
		{"hosts x subjectAltNames", 2000, true, func(ns string, n int) objects { return objects{Entry(ns+"/big", 256, 0, 1, n)} }},
		{"modest entries", 20, true, func(ns string, n int) objects {
			return Times(n, func(i int) metav1.Object { return Entry(fmt.Sprint(ns, "/e", i), 256, 0, 1, 100) })
		}},
		{"hosts x addresses", 25, true, func(ns string, n int) objects {
			e := Entry(ns+"/big", 4*n, 0, 1, 0)
			e.Spec.Addresses = Times(n, fixture.IP)
			return objects{e}
		}},
		{"hosts x selected pods", 100, true, func(ns string, n int) objects {
			e := Entry(ns+"/big", 256, 0, 64, 0)
			e.Spec.WorkloadSelector = &networkingapi.WorkloadSelector{Labels: web}
			return append(Pods(ns, n, false), e)
		}},
		{"endpoints x labels", 400, true, func(ns string, n int) objects {
			e := Entry(ns+"/big", 1, n, 1, 0)
			e.Labels = manyLabels(n)
			for i, endpoint := range e.Spec.GetEndpoints() {
				endpoint.Labels = map[string]string{"id": fmt.Sprint(i)}
			}
			return objects{e}
		}},
		{"endpoints x policies", 400, true, func(ns string, n int) objects {
			e := Entry(ns+"/big", 1, n, 1, 0)
			e.Labels = web
			return append(policies(ns, n), e)
		}},
		{"ports x pods", 400, true, func(ns string, n int) objects { return append(Pods(ns, n, false), Service(ns+"/big", n, web)) }},
		{"services x pods", 200, true, func(ns string, n int) objects {
			return append(Pods(ns, n, true), Times(n, func(i int) metav1.Object { return Service(fmt.Sprint(ns, "/s", i), 1, web) })...)
		}},
		{"policies x pods", 300, true, func(ns string, n int) objects { return append(Pods(ns, n, true), policies(ns, n)...) }},
		{"selectors x pods", 200, true, func(ns string, n int) objects {
			all := Pods(ns, n, true)
			for i := range n {
				p := fixture.Policy(fmt.Sprint(ns, "/policy-", i), "app=web", "81")
				for bit := range bits.Len(uint(n)) {
					label := fmt.Sprint("bit", bit)
					if all[i].GetLabels()[label] = "v"; i>>bit&1 == 1 {
						p.Spec.Selector.MatchLabels[label] = "v"
					}
				}
				all = append(all, p)
			}
			return all
		}},
		{"selectors that nearly match x pods", 400, true, func(ns string, n int) objects {
			all := Pods(ns, n, true)
			for i := range n {
				p := fixture.Policy(fmt.Sprint(ns, "/policy-", i), "bit0=0", "81")
				for bit := range bits.Len(uint(n)) {
					label, value := fmt.Sprint("bit", bit), fmt.Sprint(i>>bit&1)
					all[i].GetLabels()[label], p.Spec.Selector.MatchLabels[label] = value, value
				}
				all = append(all, p)
			}
			return all
		}},
		{"ports x slices' pods", 300, true, func(ns string, n int) objects {
			all, slice := Pods(ns, n, false), Slice(ns+"/big", 0, 1)
			for _, o := range all {
				slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
					Addresses: []string{o.(*corev1.Pod).Status.PodIP},
					TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: ns, Name: o.GetName(), UID: o.GetUID()},
				})
			}
			return append(all, slice, Service(ns+"/big", n, nil))
		}},
		{"ports x slices' endpoints", 200, true, func(ns string, n int) objects { return objects{Service(ns+"/big", n, nil), Slice(ns+"/big", n, n)} }},
		{"port ranges", 20, true, func(ns string, n int) objects {
			return Times(n, func(i int) metav1.Object { return fixture.Policy(fmt.Sprint(ns, "/p", i), "", "1-65535") })
		}},

		{"ports of a slice", 300, false, func(ns string, n int) objects { return objects{Service(ns+"/rtp", n, nil), Slice(ns+"/rtp", 1, n)} }},
		{"ports of 50 pods", 1000, false, func(ns string, n int) objects { return append(Pods(ns, 50, false), Service(ns+"/rtp", n, web)) }},
		{"named target ports", 300, false, func(ns string, n int) objects {
			s, pod := Service(ns+"/rtp", n, web), fixture.Pod(ns+"/rtp", "node", fixture.IP(1), "app=web")
			pod.Spec.Containers = []corev1.Container{{}}
			for i, p := range s.Spec.Ports {
				s.Spec.Ports[i].TargetPort = intstr.FromString(p.Name)
				pod.Spec.Containers[0].Ports = append(pod.Spec.Containers[0].Ports, corev1.ContainerPort{Name: p.Name, ContainerPort: p.Port, Protocol: p.Protocol})
			}
			return objects{s, pod}
		}},
		{"ports of one number", 300, false, func(ns string, n int) objects {
			s := Service(ns+"/rtp", n, nil)
			for i := range s.Spec.Ports {
				s.Spec.Ports[i].Port = 80
			}
			return objects{s}
		}},
		{"misspelt principals", 2000, false, func(ns string, n int) objects { return objects{Principals(ns+"/p", "spiffe://", n)} }},
		{"misspelt rules", 500, false, func(ns string, n int) objects {
			p := fixture.Policy(ns+"/p", "", "http")
			p.Spec.Rules = slices.Repeat(p.Spec.GetRules(), n)
			return objects{p}
		}},
		{"PeerAuthentications of one selector", 100, false, func(ns string, n int) objects {
			return append(Pods(ns, 2*n, true), Times(n, func(i int) metav1.Object { return PeerAuthentication(fmt.Sprint(ns, "/p", i), 1) })...)
		}},
		{"port-level modes", 2000, false, func(ns string, n int) objects { return append(Pods(ns, n/10, true), PeerAuthentication(ns+"/p", n)) }},
		{"unlabelled pods and policies", 200, false, func(ns string, n int) objects {
			return append(policies(ns, n), Times(n, func(i int) metav1.Object { return fixture.Pod(fmt.Sprint(ns, "/p", i), "node", fixture.IP(i), "") })...)
		}},
		{"labels of a selector", 1000, false, func(ns string, n int) objects {
			pod := fixture.Pod(ns+"/web", "node", fixture.IP(1), "")
			pod.Labels = manyLabels(n)
			return objects{pod, Service(ns+"/web", 1, pod.Labels)}
		}},
		{"entries of the same hosts", 10, false, func(ns string, n int) objects {
			return Times(n, func(i int) metav1.Object {
				e := Entry(ns+"/e", 256, 0, 1, 0)
				e.Name = fmt.Sprint("e", i)
				return e
			})
		}},
		{"a lost waypoint and policies", 200, false, func(ns string, n int) objects {
			all := objects{fixture.Namespace(ns, fact.LabelUseWaypoint+"=lost")}
			for i := range n {
				name := fmt.Sprint("g", i)
				p := fixture.Policy(ns+"/"+name, "", "80")
				p.Spec.TargetRefs = []*typeapi.PolicyTargetReference{{Kind: "Gateway", Name: name}}
				all = append(all, p, &gatewayv1.Gateway{ObjectMeta: meta(ns + "/" + name)})
			}
			return append(all, Pods(ns, n, false)...)
		}},
	}
}

var web = map[string]string{"app": "web"}

// Times returns the first n of a series.
func Times[T any](n int, nth func(i int) T) []T {
	all := make([]T, n)
	for i := range all {
		all[i] = nth(i)
	}
	return all
}

func meta(path string) metav1.ObjectMeta {
	namespace, name, _ := strings.Cut(path, "/")
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func manyLabels(n int) map[string]string {
	labels := map[string]string{}
	for i := range n {
		labels[fmt.Sprint("label-", i)] = "v"
	}
	return labels
}

// Pods returns n pods with the label app=web and, if distinct is set, one of their own.
func Pods(namespace string, n int, distinct bool) []metav1.Object {
	return Times(n, func(i int) metav1.Object {
		p := fixture.Pod(fmt.Sprint(namespace, "/web-", i), fmt.Sprint("node-", i%100), fixture.IP(1<<16+i), "app=web")
		if distinct {
			p.Labels["pod"] = p.Name
		}
		return p
	})
}

func policies(namespace string, n int) []metav1.Object {
	return Times(n, func(i int) metav1.Object {
		return fixture.Policy(fmt.Sprint(namespace, "/policy-", i), "app=web", "81")
	})
}

// Entry returns a STATIC ServiceEntry whose hosts are its own.
func Entry(path string, hosts, endpoints, ports, subjectAltNames int) *networkingv1.ServiceEntry {
	e := &networkingv1.ServiceEntry{ObjectMeta: meta(path)}
	e.Spec.Resolution = networkingapi.ServiceEntry_STATIC
	e.Spec.Hosts = Times(hosts, func(i int) string { return fmt.Sprintf("h%d.%s.%s.example", i, e.Name, e.Namespace) })
	e.Spec.Endpoints = Times(endpoints, func(i int) *networkingapi.WorkloadEntry {
		return &networkingapi.WorkloadEntry{Address: fixture.IP(2<<16 + i)}
	})
	e.Spec.Ports = Times(ports, func(i int) *networkingapi.ServicePort {
		return &networkingapi.ServicePort{Number: uint32(1000 + i), Name: fmt.Sprint("p", i), Protocol: "TCP"}
	})
	e.Spec.SubjectAltNames = Times(subjectAltNames, func(i int) string { return fmt.Sprintf("spiffe://cluster.local/ns/n/sa/account-%06d", i) })
	return e
}

// Service returns a Service with named ports.
func Service(path string, ports int, selector map[string]string) *corev1.Service {
	s := fixture.Service(path, "", "")
	s.Spec.Selector = selector
	s.Spec.Ports = Times(ports, func(i int) corev1.ServicePort {
		number := int32(10000 + i)
		return corev1.ServicePort{Name: fmt.Sprint("p", i), Port: number, TargetPort: intstr.FromInt32(number), Protocol: corev1.ProtocolTCP}
	})
	return s
}

// Slice returns an EndpointSlice of the Service with the same path, whose endpoints are no pods.
func Slice(path string, endpoints, ports int) *discoveryv1.EndpointSlice {
	s := &discoveryv1.EndpointSlice{ObjectMeta: meta(path), AddressType: discoveryv1.AddressTypeIPv4}
	s.Labels = map[string]string{discoveryv1.LabelServiceName: s.Name}
	s.Endpoints = Times(endpoints, func(i int) discoveryv1.Endpoint {
		return discoveryv1.Endpoint{Addresses: []string{fixture.IP(3<<16 + i)}}
	})
	s.Ports = Times(ports, func(i int) discoveryv1.EndpointPort {
		return discoveryv1.EndpointPort{Name: new(fmt.Sprint("p", i)), Port: new(int32(10000 + i)), Protocol: new(corev1.ProtocolTCP)}
	})
	return s
}

// Principals returns a namespace-wide DENY of n principals, each with a prefix.
func Principals(path, prefix string, n int) *securityv1.AuthorizationPolicy {
	p := fixture.Policy(path, "", "")
	principals := Times(n, func(i int) string { return fmt.Sprint(prefix, "cluster.local/ns/n/sa/a", i) })
	p.Spec.Rules = []*securityapi.Rule{{From: []*securityapi.Rule_From{{Source: &securityapi.Source{Principals: principals}}}}}
	return p
}

// PeerAuthentication returns a STRICT policy for app=web, whose first ports are PERMISSIVE.
func PeerAuthentication(path string, ports int) *securityv1.PeerAuthentication {
	p := &securityv1.PeerAuthentication{ObjectMeta: meta(path)}
	p.Spec.Selector = &typeapi.WorkloadSelector{MatchLabels: web}
	p.Spec.Mtls = &securityapi.PeerAuthentication_MutualTLS{Mode: fact.Strict}
	p.Spec.PortLevelMtls = map[uint32]*securityapi.PeerAuthentication_MutualTLS{}
	for port := range uint32(ports) {
		p.Spec.PortLevelMtls[port+1] = &securityapi.PeerAuthentication_MutualTLS{Mode: fact.Permissive}
	}
	return p
}
