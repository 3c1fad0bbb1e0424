package invalid

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	networkingapi "istio.io/api/networking/v1alpha3"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A protocol says what an entry's port may be used for.
type protocol struct {
	// named says that a call names its host, so that several hosts can share the port.
	named bool
	// dynamic says that DYNAMIC_DNS can resolve that name.
	dynamic bool
}

var protocols = map[string]protocol{
	"": {}, "tcp": {}, "udp": {}, "mongo": {}, "redis": {}, "mysql": {},
	"https": {named: true}, "grpc-web": {named: true}, "http_proxy": {named: true},
	"http": {true, true}, "http2": {true, true}, "grpc": {true, true}, "tls": {true, true},
}

func (c *checker) serviceEntry(entry *networkingv1.ServiceEntry) {
	e := &entry.Spec
	resolution, endpoints := e.GetResolution(), e.GetEndpoints()
	under := "resolution " + resolution.String()
	c.selector("spec.workloadSelector.labels", e.GetWorkloadSelector().GetLabels())
	c.refuse(e.GetWorkloadSelector() != nil && endpoints != nil, "spec", "give only one of workloadSelector and endpoints")
	c.refuse(len(e.GetHosts()) == 0, "spec.hosts", "it needs at least one")
	c.values("spec.hosts", must(isHost, "is not a DNS name, or one that begins with a wildcard"), e.GetHosts()...)
	c.values("spec.addresses", block, e.GetAddresses()...)
	if resolution != fact.ResolutionNone && resolution != fact.ResolutionStatic {
		c.values("spec.addresses", must(func(text string) bool { return !strings.Contains(text, "/") }, "is a CIDR, which needs resolution NONE or STATIC"), e.GetAddresses()...)
	}
	ports := c.entryPorts(e)
	c.exportTo(entry.Namespace, e.GetExportTo())

	address := staticAddress
	switch resolution {
	case fact.ResolutionStatic:
	case networkingapi.ServiceEntry_DNS, networkingapi.ServiceEntry_DNS_ROUND_ROBIN:
		if address = dnsAddress; len(endpoints) == 0 {
			c.values("spec.hosts", must(isDNSName, "is not a DNS name, so "+under+" cannot look up its addresses; a wildcard needs endpoints, or DYNAMIC_DNS"), e.GetHosts()...)
		}
		c.refuse(resolution == networkingapi.ServiceEntry_DNS_ROUND_ROBIN && len(endpoints) > 1, "spec.endpoints", under+" takes at most one")
	case fact.ResolutionDynamicDNS:
		waypoint := entry.Labels[fact.LabelUseWaypoint]
		c.values("spec.hosts", must(isWildcard, "must be a wildcard for "+under), e.GetHosts()...)
		c.refuse(len(e.GetAddresses()) > 0, "spec.addresses", under+" takes none")
		c.refuse(e.GetLocation() == networkingapi.ServiceEntry_MESH_INTERNAL && waypoint != "" && !strings.EqualFold(waypoint, "none"),
			"spec.location", "with a waypoint, "+under+" needs MESH_EXTERNAL")
		fallthrough
	case fact.ResolutionNone:
		c.refuse(len(endpoints) > 0, "spec.endpoints", under+" takes none")
		return
	default:
		c.refuse(true, "spec.resolution", resolution.String()+" is not one that Istio knows")
	}
	for i, w := range endpoints {
		field := index("spec.endpoints", i)
		c.workload(field, w, address)
		c.refuse(resolution != fact.ResolutionStatic && w.GetAddress() == "" && w.GetNetwork() != "", field+".address", under+" needs one")
		c.refuse(strings.HasPrefix(w.GetAddress(), socketScheme) && len(ports) != 1, field, "a Unix socket needs an entry with exactly one port")
		c.values(field+".ports", must(func(name string) bool { return ports[name] }, "is not the name of one of spec.ports"), slices.Sorted(maps.Keys(w.GetPorts()))...)
	}
}

// entryPorts returns their names.
func (c *checker) entryPorts(e *networkingapi.ServiceEntry) map[string]bool {
	names, numbers := map[string]bool{}, map[uint32]bool{}
	for i, p := range e.GetPorts() {
		field := index("spec.ports", i)
		c.refuse(names[p.GetName()] || numbers[p.GetNumber()], field, "an earlier port has its name or its number")
		names[p.GetName()], numbers[p.GetNumber()] = true, true
		c.values(field+".name", portName, p.GetName())
		if c.port(field+".number", p.GetNumber()); p.GetTargetPort() != 0 {
			c.port(field+".targetPort", p.GetTargetPort())
		}
		use, known := protocols[strings.ToLower(p.GetProtocol())]
		c.refuse(!known, field+".protocol", fmt.Sprintf("%.100q is not one that Istio knows, such as HTTP, TLS or TCP", p.GetProtocol()))
		c.refuse(!use.dynamic && e.GetResolution() == fact.ResolutionDynamicDNS, field+".protocol", "resolution DYNAMIC_DNS needs HTTP, HTTP2, GRPC or TLS")
		c.refuse(!use.named && len(e.GetHosts()) > 1 && e.GetResolution() != fact.ResolutionNone, field+".protocol",
			"several hosts can share only an HTTP or a TLS port; make an entry for each")
	}
	return names
}

func (c *checker) exportTo(namespace string, list []string) {
	const field = "spec.exportTo"
	seen := map[string]bool{}
	for _, name := range list {
		if name == "." {
			name = namespace
		}
		if name == "*" || name == "~" {
			c.refuse(len(list) > 1, field, name+" must stand alone")
		} else {
			c.values(field, must(isLabel, "is not the name of a namespace"), name)
			c.values(field, must(func(name string) bool { return !seen[name] }, "is listed twice"), name)
		}
		seen[name] = true
	}
}

// workload checks a WorkloadEntry, or an endpoint of a ServiceEntry.
func (c *checker) workload(field string, w *networkingapi.WorkloadEntry, address syntax) {
	if w.GetAddress() != "" {
		c.values(field+".address", address, w.GetAddress())
	}
	c.refuse(w.GetAddress() == "" && w.GetNetwork() == "", field+".address", "it is needed unless there is a network")
	c.refuse(strings.HasPrefix(w.GetAddress(), socketScheme) && len(w.GetPorts()) > 0, field+".ports", "a Unix socket has none")
	for _, name := range slices.Sorted(maps.Keys(w.GetPorts())) {
		c.values(field+".ports", portName, name)
		c.port(field+".ports", w.GetPorts()[name])
	}
	for _, key := range slices.Sorted(maps.Keys(w.GetLabels())) {
		c.values(field+".labels", must(isLabelKey, "cannot be the name of a label"), key)
		c.values(field+".labels", must(func(value string) bool { return value == "" || isWord(value) }, "cannot be the value of a label"), w.GetLabels()[key])
	}
}

const socketScheme = "unix://"

var (
	portName      = must(isLabel, "is not a DNS label such as http")
	staticAddress = must(func(text string) bool { return isIP(text) || isSocket(text) }, "is neither an IP nor a Unix socket; a DNS name needs resolution DNS")
	dnsAddress    = must(func(text string) bool { return isIP(text) || isDNSName(text) }, "is neither an IP nor a DNS name")
	anyAddress    = must(func(text string) bool { return isIP(text) || isDNSName(text) || isSocket(text) }, "is not an IP, a DNS name or a Unix socket")

	// Unlike Kubernetes, Istio takes capitals in a name, and a label's value of any length.
	isLabelText = regexp.MustCompile(`^[[:alnum:]]+(-+[[:alnum:]]+)*$`).MatchString
	isWord      = regexp.MustCompile(`^[[:alnum:]]+([-_.]+[[:alnum:]]+)*$`).MatchString
	isSocket    = regexp.MustCompile(`(?s)^` + socketScheme + `(@.*|/.*[^/])$`).MatchString
)

func isIP(text string) bool { _, err := netip.ParseAddr(text); return err == nil }

func isLabel(text string) bool { return len(text) <= 63 && isLabelText(text) }

func isWildcard(host string) bool { return strings.HasPrefix(host, "*") }

func all(valid func(string) bool, dotted string) bool {
	return !slices.ContainsFunc(strings.Split(dotted, "."), func(part string) bool { return !valid(part) })
}

// isDNSName takes a final dot, and no number as the last label.
func isDNSName(text string) bool {
	_, err := strconv.Atoi(text[strings.LastIndex(text, ".")+1:])
	return len(text) <= 255 && err != nil && all(isLabel, strings.TrimSuffix(text, "."))
}

// isHost takes a first label such as "*", "*a" or "*-a" too.
func isHost(text string) bool {
	first, rest, _ := strings.Cut(text, ".")
	tail, wild := strings.CutPrefix(first, "*")
	firstOK := isLabel(first) || wild && len(first) <= 63 && (tail == "" || isLabel(strings.TrimPrefix(tail, "-")))
	return text != "*" && len(text) <= 255 && firstOK && (rest == "" || isDNSName(rest))
}

func isLabelKey(key string) bool {
	prefix, name, prefixed := strings.Cut(key, "/")
	if !prefixed {
		name = key
	}
	return len(name) <= 63 && isWord(name) && (!prefixed || len(prefix) <= 253 && all(isLabelText, prefix))
}
