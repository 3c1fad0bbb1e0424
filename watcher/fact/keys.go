package fact

// The labels that ambit reads by name.
const (
	LabelDataplaneMode      = "istio.io/dataplane-mode"
	LabelGuard              = "ambit-mesh.io/guard"
	LabelNetwork            = "topology.istio.io/network"
	LabelRevision           = "istio.io/rev"
	LabelTag                = "istio.io/tag"
	LabelTunnel             = "networking.istio.io/tunnel"
	LabelWorkloadName       = "service.istio.io/workload-name"
	LabelUseWaypoint        = "istio.io/use-waypoint"
	LabelWaypointNamespace  = "istio.io/use-waypoint-namespace"
	LabelCanary             = "istio.io/use-waypoint-canary"
	LabelCanaryNamespace    = "istio.io/use-waypoint-canary-namespace"
	LabelIngressUseWaypoint = "istio.io/ingress-use-waypoint"
	LabelWaypointFor        = "istio.io/waypoint-for"
	LabelGatewayManaged     = "gateway.istio.io/managed"
	LabelGatewayName        = "gateway.networking.k8s.io/gateway-name"
)

// The annotations that ambit reads by name.
const (
	AnnotationRedirection         = "ambient.istio.io/redirection"
	AnnotationDNSCapture          = "ambient.istio.io/dns-capture"
	AnnotationBypassInbound       = "ambient.istio.io/bypass-inbound-capture"
	AnnotationInboundBinding      = "ambient.istio.io/waypoint-inbound-binding"
	AnnotationRerouteInterfaces   = "istio.io/reroute-virtual-interfaces"
	AnnotationConnectStrategy     = "istio.io/connect-strategy"
	AnnotationCanaryWeight        = "istio.io/use-waypoint-canary-weight"
	AnnotationTrafficDistribution = "networking.istio.io/traffic-distribution"

	AnnotationSidecarStatus    = "sidecar.istio.io/status"
	AnnotationInterceptionMode = "sidecar.istio.io/interceptionMode"
	// SidecarInject is read both as a label and as an annotation.
	SidecarInject = "sidecar.istio.io/inject"

	AnnotationIncludeInboundPorts  = "traffic.sidecar.istio.io/includeInboundPorts"
	AnnotationExcludeInboundPorts  = "traffic.sidecar.istio.io/excludeInboundPorts"
	AnnotationIncludeOutboundIPs   = "traffic.sidecar.istio.io/includeOutboundIPRanges"
	AnnotationExcludeOutboundIPs   = "traffic.sidecar.istio.io/excludeOutboundIPRanges"
	AnnotationIncludeOutboundPorts = "traffic.sidecar.istio.io/includeOutboundPorts"
	AnnotationExcludeOutboundPorts = "traffic.sidecar.istio.io/excludeOutboundPorts"
	AnnotationExcludeInterfaces    = "traffic.sidecar.istio.io/excludeInterfaces"
	AnnotationKubevirtInterfaces   = "traffic.sidecar.istio.io/kubevirtInterfaces"
)

// The environment variables of the istio-proxy container that decide its capture.
const (
	EnvDisableEnvoy = "DISABLE_ENVOY"
	EnvDNSCapture   = "ISTIO_META_DNS_CAPTURE"
	EnvDualStack    = "ISTIO_DUAL_STACK"
	EnvInvalidDrop  = "INVALID_DROP"
)
