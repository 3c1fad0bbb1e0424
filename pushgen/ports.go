package pushgen

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// manyPorts is the length past which a list of ports is indexed rather than searched.
const manyPorts = 16

// namesOf returns, for each port, the one whose name and target name go with its number.
// As in istiod, that is the last one to have the number.
func namesOf(ports []fact.ServicePort) []fact.ServicePort {
	if len(ports) < 2 {
		return ports
	}
	last := make(map[uint32]int, len(ports))
	for i, p := range ports {
		last[p.Number] = i
	}
	if len(last) == len(ports) {
		return ports
	}
	named := make([]fact.ServicePort, len(ports))
	for i, p := range ports {
		named[i] = ports[last[p.Number]]
	}
	return named
}

// A portFinder finds the ports of one workload by name.
type portFinder struct {
	few  []fact.NamedPort
	many map[string]uint32
}

// newPortFinder takes ports whose names differ.
func newPortFinder(ports []fact.NamedPort) portFinder {
	if len(ports) <= manyPorts {
		return portFinder{few: ports}
	}
	many := make(map[string]uint32, len(ports))
	for _, p := range ports {
		many[p.Name] = p.Number
	}
	return portFinder{many: many}
}

func (f portFinder) find(name string) (number uint32, found bool) {
	if f.many == nil {
		return fact.FindPort(f.few, name)
	}
	number, found = f.many[name]
	return number, found
}

// targets maps the offer's ports to those of one workload, which is a pod unless
// external is set. The result may be shared, and must not be changed.
func (o *offer) targets(own portFinder, external bool) *workload.PortList {
	byName := external || o.entry != nil
	// All workloads then have the same list, so it is made once.
	shared := len(own.few)+len(own.many) == 0 || !byName && !o.hasTargetNames
	if shared && o.sharedTargets != nil {
		return o.sharedTargets
	}
	list := &workload.PortList{}
	for i, p := range o.ports {
		target, named := p.Target, &o.named[i]
		if named.TargetName != "" {
			var found bool
			if target, found = own.find(named.TargetName); !found {
				continue
			}
		} else if number, found := own.find(named.Name); found && byName {
			target = number
		}
		list.Ports = append(list.Ports, &workload.Port{ServicePort: p.Number, TargetPort: target})
	}
	if shared {
		o.sharedTargets = list
	}
	return list
}

// sliceTargets maps the offer's ports to those of an EndpointSlice, by name.
func (o *offer) sliceTargets(own []fact.NamedPort) *workload.PortList {
	if o.numbers == nil && len(own) > 0 {
		o.numbers = make(map[string]uint32, len(o.named))
		for _, p := range slices.Backward(o.named) {
			o.numbers[p.Name] = p.Number
		}
	}
	list := &workload.PortList{}
	for _, target := range own {
		if number, found := o.numbers[target.Name]; found {
			list.Ports = append(list.Ports, &workload.Port{ServicePort: number, TargetPort: target.Number})
		}
	}
	return list
}

// setPorts gives a new offer its ports.
func (o *offer) setPorts(r *run, ports []fact.ServicePort) {
	o.ports, o.named = ports, namesOf(ports)
	o.hasTargetNames = slices.ContainsFunc(ports, func(p fact.ServicePort) bool { return p.TargetName != "" })
	o.checkSharedPorts(r)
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
