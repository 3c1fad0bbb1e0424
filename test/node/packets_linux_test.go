package node

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// testPackets asks for each scenario's options as a user would. IPv6 is the
// agent's setting, which counts only while the agent decides for itself.
func testPackets(t *testing.T, n *node, ipv6 bool) {
	n.up(nodetest.Script{Silent: true}, "--ipv6="+strconv.FormatBool(ipv6))
	if !ipv6 {
		n.cutServer()
	}
	for i, s := range nodetest.Scenarios() {
		if a := s.Enrollment.GetAmbient(); (a == nil || a.GetIpv6()) != ipv6 {
			continue
		}
		p := n.schedule(fmt.Sprint("pod-", i), asking(s.Enrollment))
		must(t, p.try())
		t.Run(s.Name, func(t *testing.T) { s.Run(t, n.Node, &p.Pod) })
	}
}

func list[T uint32 | string](all bool, items []T) string {
	if all {
		return "*"
	}
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(items), "[]"), " ", ",")
}

func asking(e *ambitv1.Enrollment) podOption {
	return func(p *corev1.Pod) {
		const reroute = "istio.io/reroute-virtual-interfaces"
		if a := e.GetAmbient(); a != nil {
			inMesh(p)
			p.Annotations["ambient.istio.io/dns-capture"] = strconv.FormatBool(a.GetDnsCapture())
			p.Annotations["ambient.istio.io/bypass-inbound-capture"] = strconv.FormatBool(a.GetBypassInboundCapture())
			p.Annotations[reroute] = list(false, a.GetRerouteVirtualInterfaces())
			return
		}
		withSidecar(p)
		s := e.GetSidecar()
		p.Annotations["sidecar.istio.io/interceptionMode"] = s.GetInterceptionMode().String()
		p.Annotations[reroute] = list(false, s.GetRerouteVirtualInterfaces())
		for key, value := range map[string]string{
			"includeInboundPorts":     list(s.GetIncludeAllInboundPorts(), s.GetIncludeInboundPorts()),
			"excludeInboundPorts":     list(false, s.GetExcludeInboundPorts()),
			"includeOutboundIPRanges": list(s.GetIncludeAllOutboundIpRanges(), s.GetIncludeOutboundIpRanges()),
			"excludeOutboundIPRanges": list(false, s.GetExcludeOutboundIpRanges()),
			"includeOutboundPorts":    list(false, s.GetIncludeOutboundPorts()),
			"excludeOutboundPorts":    list(false, s.GetExcludeOutboundPorts()),
			"excludeInterfaces":       list(false, s.GetExcludeInterfaces()),
		} {
			p.Annotations["traffic.sidecar.istio.io/"+key] = value
		}
		proxy := &p.Spec.Containers[1]
		proxy.SecurityContext = &corev1.SecurityContext{RunAsUser: new(int64(s.GetProxyUid())), RunAsGroup: new(int64(s.GetProxyGid()))}
		proxy.Env = []corev1.EnvVar{
			{Name: "ISTIO_META_DNS_CAPTURE", Value: strconv.FormatBool(s.GetDnsCapture())},
			{Name: "ISTIO_DUAL_STACK", Value: strconv.FormatBool(s.GetDualStack())},
			{Name: "INVALID_DROP", Value: strconv.FormatBool(s.GetDropInvalid())},
		}
	}
}
