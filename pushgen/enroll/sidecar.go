package enroll

import (
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const defaultProxyID = 1337

// proxyPorts are the sidecar's own status, health and metrics ports.
var proxyPorts = []uint32{15020, 15021, 15090}

var interfaceName = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9_.-]{0,14}$`)

// sidecarIntent gives the mode of a pod that the injector has seen.
func sidecarIntent(pod *fact.Pod) (ambitv1.Enrollment_Mode, string) {
	const none = ambitv1.Enrollment_NONE
	inject, labeled := pod.Labels.Lookup(fact.SidecarInject)
	if !labeled {
		inject = pod.Annotations.Get(fact.SidecarInject)
	}
	switch {
	case pod.HasIstioInit:
		return none, "pod's istio-init container sets up its own capture"
	case pod.Proxy == nil:
		return none, "pod has no istio-proxy container: remove its annotation sidecar.istio.io/status"
	case boolean(pod.Proxy.Env.Get(fact.EnvDisableEnvoy), false):
		return none, "istio-proxy has DISABLE_ENVOY set, so there is no proxy to capture for"
	case pod.Proxy.Role != "" && pod.Proxy.Role != "sidecar":
		return none, "istio-proxy runs as a gateway or in another role, not as a sidecar"
	case !boolean(inject, true):
		return none, "pod opts out with sidecar.istio.io/inject=false"
	default:
		return ambitv1.Enrollment_SIDECAR, "pod has an injected sidecar"
	}
}

func sidecarRedirect(pod *fact.Pod) (*ambitv1.SidecarRedirect, error) {
	p := parser{annotations: pod.Annotations}
	r := &ambitv1.SidecarRedirect{
		InterceptionMode:           p.interceptionMode(),
		IncludeAllInboundPorts:     p.text(fact.AnnotationIncludeInboundPorts, "*") == "*",
		IncludeAllOutboundIpRanges: p.text(fact.AnnotationIncludeOutboundIPs, "*") == "*",
		ExcludeOutboundIpRanges:    p.ranges(fact.AnnotationExcludeOutboundIPs),
		IncludeOutboundPorts:       p.ports(fact.AnnotationIncludeOutboundPorts, ""),
		ExcludeOutboundPorts:       p.ports(fact.AnnotationExcludeOutboundPorts, "15020"),
		ExcludeInterfaces:          p.interfaces(fact.AnnotationExcludeInterfaces),
		ProxyUid:                   p.proxyID("runAsUser", pod.Proxy.RunAsUser),
		ProxyGid:                   p.proxyID("runAsGroup", pod.Proxy.RunAsGroup),
		DnsCapture:                 boolean(pod.Proxy.Env.Get(fact.EnvDNSCapture), false),
		DualStack:                  boolean(pod.Proxy.Env.Get(fact.EnvDualStack), false),
		DropInvalid:                boolean(pod.Proxy.Env.Get(fact.EnvInvalidDrop), false),
	}
	if !r.IncludeAllInboundPorts {
		r.IncludeInboundPorts = p.ports(fact.AnnotationIncludeInboundPorts, "")
	}
	// Beside a list of included ports the exclusions are never programmed, so "*" does no harm.
	if r.IncludeAllInboundPorts || p.text(fact.AnnotationExcludeInboundPorts, "") != "*" {
		r.ExcludeInboundPorts = p.ports(fact.AnnotationExcludeInboundPorts, "")
	}
	for _, port := range proxyPorts {
		if !slices.Contains(r.ExcludeInboundPorts, port) {
			r.ExcludeInboundPorts = append(r.ExcludeInboundPorts, port)
		}
	}
	if !r.IncludeAllOutboundIpRanges {
		r.IncludeOutboundIpRanges = p.ranges(fact.AnnotationIncludeOutboundIPs)
	}
	if pod.Annotations.Has(fact.AnnotationRerouteInterfaces) {
		r.RerouteVirtualInterfaces = p.interfaces(fact.AnnotationRerouteInterfaces)
	} else {
		r.RerouteVirtualInterfaces = p.interfaces(fact.AnnotationKubevirtInterfaces)
	}
	return r, p.err
}

// A parser reads a sidecar's settings and keeps the first error.
type parser struct {
	annotations fact.Labels
	err         error
}

// text gives the fallback only for an absent key: an empty string is a value.
func (p *parser) text(key, fallback string) string {
	if value, ok := p.annotations.Lookup(key); ok {
		return value
	}
	return fallback
}

func (p *parser) reject(key, value, want string) {
	if p.err == nil {
		p.err = fmt.Errorf("annotation %s: %.64q is not %s", key, value, want)
	}
}

func (p *parser) interceptionMode() ambitv1.SidecarRedirect_InterceptionMode {
	text := p.text(fact.AnnotationInterceptionMode, "REDIRECT")
	if text == "TPROXY" {
		return ambitv1.SidecarRedirect_TPROXY
	}
	if text != "REDIRECT" {
		p.reject(fact.AnnotationInterceptionMode, text, "REDIRECT or TPROXY")
	}
	return ambitv1.SidecarRedirect_REDIRECT
}

func (p *parser) proxyID(field string, id int64) uint32 {
	if (id < 0 || id > math.MaxInt32) && p.err == nil {
		p.err = fmt.Errorf("istio-proxy's %s: %d is not an ID from 0 to %d", field, id, math.MaxInt32)
	}
	if id == 0 {
		return defaultProxyID
	}
	return uint32(id)
}

func (p *parser) ports(key, fallback string) []uint32 {
	text := strings.TrimSpace(p.text(key, fallback))
	return list(p, key, text, "a port number from 0 to 65535", func(item string) (uint32, bool) {
		port, err := strconv.ParseUint(strings.TrimSpace(item), 10, 16)
		return uint32(port), err == nil
	})
}

func (p *parser) ranges(key string) []string {
	return list(p, key, p.text(key, ""), "a CIDR such as 10.0.0.0/8, with no spaces", func(item string) (string, bool) {
		prefix, err := netip.ParsePrefix(item)
		return prefix.String(), err == nil
	})
}

func (p *parser) interfaces(key string) []string {
	const want = "an interface name: a letter, then up to 14 letters, digits, '_', '.' or '-'"
	return list(p, key, p.text(key, ""), want, func(item string) (string, bool) {
		item = strings.TrimSpace(item)
		return item, interfaceName.MatchString(item)
	})
}

// list parses comma-separated items, keeping the first of any that repeat.
func list[T comparable](p *parser, key, text, want string, parse func(string) (T, bool)) []T {
	if text == "" {
		return nil
	}
	var items []T
	seen := map[T]bool{}
	for item := range strings.SplitSeq(text, ",") {
		value, ok := parse(item)
		if !ok {
			if item == "" {
				want += " (remove the extra comma)"
			}
			p.reject(key, item, want)
			return nil
		}
		if !seen[value] {
			seen[value] = true
			items = append(items, value)
		}
	}
	return items
}
