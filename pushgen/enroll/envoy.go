package enroll

import (
	"strings"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// An Envoy is the role of a pod that is itself a proxy which istiod serves.
type Envoy string

// The roles of an Envoy that is no sidecar.
const (
	Waypoint Envoy = "waypoint"
	Gateway  Envoy = "gateway"
)

// EnvoyOf returns "" for a pod that is neither a waypoint nor a gateway.
func EnvoyOf(pod *fact.Pod) Envoy {
	role, manager := "", pod.Labels.Get(fact.LabelGatewayManaged)
	if pod.Proxy != nil {
		role = pod.Proxy.Role
	}
	switch {
	case manager == "istio.io-eastwest-controller", role == "router":
		return Gateway
	case manager == "istio.io-mesh-controller", role == "waypoint":
		return Waypoint
	case strings.HasPrefix(manager, "istio.io-"):
		return Gateway
	default:
		return ""
	}
}
