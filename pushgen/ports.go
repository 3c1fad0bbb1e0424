package pushgen

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// namesOf returns the port whose name and target name go with a number. As in
// istiod, that is the last one to have the number.
func (o *offer) namesOf(number uint32) fact.ServicePort {
	for _, p := range slices.Backward(o.ports) {
		if p.Number == number {
			return p
		}
	}
	return fact.ServicePort{}
}

// targets maps the offer's ports to those of one workload, which is a pod unless
// external is set.
func (o *offer) targets(own []fact.NamedPort, external bool) *workload.PortList {
	list := &workload.PortList{}
	for _, p := range o.ports {
		target, named := p.Target, o.namesOf(p.Number)
		if named.TargetName != "" {
			var found bool
			if target, found = fact.FindPort(own, named.TargetName); !found {
				continue
			}
		} else if number, found := fact.FindPort(own, named.Name); found && (external || o.entry != nil) {
			target = number
		}
		list.Ports = append(list.Ports, &workload.Port{ServicePort: p.Number, TargetPort: target})
	}
	return list
}

// sliceTargets maps the offer's ports to those of an EndpointSlice, by name.
func (o *offer) sliceTargets(own []fact.NamedPort) *workload.PortList {
	list := &workload.PortList{}
	for _, target := range own {
		if i := slices.IndexFunc(o.ports, func(p fact.ServicePort) bool { return o.namesOf(p.Number).Name == target.Name }); i >= 0 {
			list.Ports = append(list.Ports, &workload.Port{ServicePort: o.ports[i].Number, TargetPort: target.Number})
		}
	}
	return list
}

// protocolWords are the protocols that Istio knows by name, in lower case.
var protocolWords = map[string]workload.AppProtocol{
	"http":       workload.AppProtocol_HTTP11,
	"http2":      workload.AppProtocol_HTTP2,
	"grpc":       workload.AppProtocol_GRPC,
	"https":      workload.AppProtocol_TLS,
	"tls":        workload.AppProtocol_TLS,
	"tcp":        workload.AppProtocol_TCP,
	"udp":        workload.AppProtocol_UNKNOWN,
	"http_proxy": workload.AppProtocol_UNKNOWN,
	"mongo":      workload.AppProtocol_UNKNOWN,
	"redis":      workload.AppProtocol_UNKNOWN,
	"mysql":      workload.AppProtocol_UNKNOWN,
}

var kubernetesProtocols = map[string]workload.AppProtocol{
	"kubernetes.io/h2c": workload.AppProtocol_HTTP2,
	"kubernetes.io/ws":  workload.AppProtocol_HTTP11,
	"kubernetes.io/wss": workload.AppProtocol_TLS,
}

// serverFirstPorts are those of SMTP, DNS, MySQL and MongoDB, which cannot be sniffed.
var serverFirstPorts = []uint32{25, 53, 3306, 27017}

func (o *offer) appProtocol(p fact.ServicePort) workload.AppProtocol {
	text := p.Name
	if p.AppProtocol != nil {
		text = *p.AppProtocol
	}
	lower := strings.ToLower(text)
	if o.entry != nil {
		return protocolWords[lower]
	}
	if p.Transport == corev1.ProtocolUDP || strings.HasPrefix(lower, "grpc-web") {
		return workload.AppProtocol_UNKNOWN
	}
	if protocol, ok := kubernetesProtocols[text]; ok {
		return protocol
	}
	word, _, _ := strings.Cut(lower, "-")
	protocol, known := protocolWords[word]
	if !known && slices.Contains(serverFirstPorts, p.Number) {
		return workload.AppProtocol_TCP
	}
	return protocol
}
