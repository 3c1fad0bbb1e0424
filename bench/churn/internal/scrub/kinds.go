package scrub

import (
	"encoding/json"
	"strconv"

	meshapi "istio.io/api/mesh/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/yaml"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

var (
	// keep is for enumerations, numbers and times.
	keep    = text(func(_ *Scrubber, v string) string { return v })
	name    = text((*Scrubber).name)
	address = text((*Scrubber).address)
	setting = text((*Scrubber).setting)
	uid     = text((*Scrubber).uid)
	// redacted is for text of which ambit reads only that it is there.
	redacted = always("redacted")

	// manager keeps the names of Kubernetes' own controllers.
	manager = text(func(s *Scrubber, v string) string {
		if v == fact.SliceController || v == fact.SliceMirror {
			return v
		}
		return s.name(v)
	})

	labels        = pairs{name, name}
	labelSelector = fields{"matchLabels": labels, "matchExpressions": fields{"key": name, "operator": keep, "values": name}}
)

func metadata(labels, annotations rule) fields {
	return fields{"name": name, "namespace": name, "uid": uid, "creationTimestamp": keep, "labels": labels, "annotations": annotations}
}

var (
	nothing            = choose(func(map[string]value) fields { return nil })
	revision           = all(name, fact.LabelRevision)
	serviceAnnotations = all(setting, fact.AnnotationTrafficDistribution, fact.AnnotationCanaryWeight)
	redirection        = all(setting, fact.AnnotationRedirection)
	gatewayMetadata    = metadata(all(name, fact.LabelWaypointFor, fact.LabelNetwork),
		fields{fact.AnnotationInboundBinding: setting, "gateway.istio.io/service-account": name})
	targetRef    = fields{"group": keep, "kind": keep, "name": name}
	workloadSpec = fields{
		"address": address, "labels": labels, "ports": pairs{name, keep}, "network": name, "locality": name,
		"serviceAccount": name, "weight": keep,
	}
)

// allowed says what is kept of each kind: what package fact reads, and what an API
// server requires beside it.
var allowed = map[fact.Kind]fields{
	fact.KindMesh:      {"metadata": metadata(nothing, nothing), "data": fields{"mesh": text((*Scrubber).mesh)}},
	fact.KindNamespace: {"metadata": metadata(labels, serviceAnnotations)},
	fact.KindNode: {
		"metadata": metadata(all(name, corev1.LabelTopologyRegion, corev1.LabelTopologyZone, "topology.istio.io/subzone"), nothing),
	},
	fact.KindRuntimeClass: {"metadata": metadata(nothing, nothing), "handler": name},
	fact.KindPod: {
		"metadata": metadata(labels, podAnnotations).and(fields{
			"generateName": name, "deletionTimestamp": keep,
			"ownerReferences": only("controller", true, fields{"apiVersion": name, "kind": name, "name": name, "uid": uid, "controller": keep}),
		}),
		"spec": fields{
			"nodeName": name, "serviceAccountName": name, "runtimeClassName": name, "hostNetwork": keep,
			"containers": choose(container), "initContainers": choose(container),
		},
		"status": fields{
			"phase": keep, "podIP": address, "podIPs": fields{"ip": address},
			"conditions": only("type", "Ready", all(keep, "type", "status")),
		},
	},
	fact.KindService: {
		"metadata": metadata(all(name, fact.LabelUseWaypoint, fact.LabelWaypointNamespace, fact.LabelCanary,
			fact.LabelCanaryNamespace, fact.LabelIngressUseWaypoint, fact.LabelGatewayManaged), serviceAnnotations),
		"spec": all(keep, "type", "ipFamilies", "ipFamilyPolicy", "trafficDistribution", "internalTrafficPolicy",
			"publishNotReadyAddresses").and(fields{
			"selector": labels, "clusterIP": address, "clusterIPs": address, "externalName": redacted,
			"ports": fields{"name": name, "port": keep, "targetPort": name, "protocol": keep, "appProtocol": name},
		}),
	},
	fact.KindEndpointSlice: {
		"metadata":    metadata(fields{discoveryv1.LabelServiceName: name, discoveryv1.LabelManagedBy: manager}, nothing),
		"addressType": keep,
		"ports":       fields{"name": name, "port": keep, "protocol": keep},
		"endpoints": fields{
			"addresses": address, "conditions": fields{"ready": keep},
			"targetRef": only("kind", "Pod", fields{"kind": keep, "namespace": name, "name": name, "uid": uid}),
		},
	},
	fact.KindAuthorizationPolicy: {
		"metadata": metadata(revision, fields{"istio.io/dry-run": setting}),
		"spec": fields{
			"selector": fields{"matchLabels": labels}, "targetRef": targetRef, "targetRefs": targetRef,
			"action": keep, "provider": fields{"name": redacted},
			"rules": fields{
				"from": fields{"source": all(name, "namespaces", "notNamespaces", "principals", "notPrincipals",
					"serviceAccounts", "notServiceAccounts", "trustDomains", "notTrustDomains").
					and(all(address, "ipBlocks", "notIpBlocks", "remoteIpBlocks", "notRemoteIpBlocks")).
					and(all(redacted, "requestPrincipals", "notRequestPrincipals"))},
				"to": fields{"operation": all(setting, "ports", "notPorts", "methods", "notMethods").
					and(all(redacted, "hosts", "notHosts", "paths", "notPaths"))},
				"when": choose(condition),
			},
		},
	},
	fact.KindPeerAuthentication: {
		"metadata": metadata(revision, nothing),
		"spec":     fields{"selector": fields{"matchLabels": labels}, "mtls": fields{"mode": keep}, "portLevelMtls": pairs{setting, fields{"mode": keep}}},
	},
	fact.KindServiceEntry: {
		"metadata": metadata(labels, serviceAnnotations.and(redirection).and(all(setting, fact.AnnotationConnectStrategy))),
		"spec": fields{
			"hosts": name, "addresses": address, "resolution": keep, "subjectAltNames": name,
			"workloadSelector": fields{"labels": labels}, "endpoints": workloadSpec,
			"ports": fields{"name": name, "number": keep, "targetPort": keep, "protocol": name},
		},
		"status": fields{"addresses": fields{"value": address, "host": name}},
	},
	fact.KindWorkloadEntry: {
		"metadata": metadata(labels, redirection.and(fields{"istio.io/autoRegistrationGroup": name})),
		"spec":     workloadSpec,
	},
	fact.KindGatewayClass: {"metadata": gatewayMetadata, "spec": fields{"controllerName": name}},
	fact.KindGateway: {
		"metadata": gatewayMetadata,
		"spec": fields{"gatewayClassName": name, "listeners": fields{
			"name": name, "port": keep, "protocol": name, "hostname": name, "tls": fields{"mode": keep, "options": all(keep, "gateway.istio.io/tls-terminate-mode")},
			"allowedRoutes": fields{"namespaces": fields{"from": keep, "selector": labelSelector}},
		}},
		"status": fields{"addresses": fields{"type": name, "value": address}},
	},
}

// only keeps the objects in which a field has a given value.
func only[T comparable](field string, want T, f fields) choose {
	return func(object map[string]value) fields {
		if got, ok := object[field].(T); !ok || got != want {
			return nil
		}
		return f
	}
}

var podAnnotations = all(setting, fact.AnnotationRedirection, fact.AnnotationDNSCapture, fact.AnnotationBypassInbound,
	fact.AnnotationRerouteInterfaces, fact.SidecarInject, fact.AnnotationInterceptionMode,
	fact.AnnotationIncludeInboundPorts, fact.AnnotationExcludeInboundPorts, fact.AnnotationIncludeOutboundIPs,
	fact.AnnotationExcludeOutboundIPs, fact.AnnotationIncludeOutboundPorts, fact.AnnotationExcludeOutboundPorts,
	fact.AnnotationExcludeInterfaces, fact.AnnotationKubevirtInterfaces).and(fields{fact.AnnotationSidecarStatus: always("{}")})

var (
	appContainer   = fields{"name": name, "restartPolicy": keep, "ports": fields{"name": name, "containerPort": keep, "protocol": keep}}
	proxyContainer = appContainer.and(fields{
		"args": whole(proxyRole), "securityContext": all(keep, "runAsUser", "runAsGroup"), "env": choose(captureSwitch),
	})
)

func container(c map[string]value) fields {
	if c["name"] == "istio-proxy" {
		return proxyContainer
	}
	return appContainer
}

func proxyRole(_ *Scrubber, args []value) value {
	if len(args) < 2 || args[0] != "proxy" {
		return nil
	}
	switch role, _ := args[1].(string); role {
	case "", "sidecar", "router", "waypoint", "ztunnel":
		return []value{"proxy", role}
	}
	return []value{"proxy", "redacted"} // it may be a flag with a value
}

func captureSwitch(env map[string]value) fields {
	switch name, _ := env["name"].(string); name {
	case fact.EnvDisableEnvoy, fact.EnvDNSCapture, fact.EnvDualStack, fact.EnvInvalidDrop:
		return fields{"name": keep, "value": text(func(_ *Scrubber, v string) string {
			on, _ := strconv.ParseBool(v) // any other value is off
			return strconv.FormatBool(on)
		})}
	}
	return nil
}

// condition drops the values of conditions on requests, such as on a header,
// which may be credentials.
func condition(when map[string]value) fields {
	values := redacted
	switch key, _ := when["key"].(string); key {
	case fact.DestinationPort:
		values = setting
	case fact.SourceIP, fact.DestinationIP:
		values = address
	case fact.SourceNamespace, fact.SourcePrincipal, fact.SourceServiceAccount, fact.SourceTrustDomain:
		values = name
	}
	return fields{"key": name, "values": values, "notValues": values}
}

var meshConfig = fields{
	"trustDomain": name, "trustDomainAliases": name, "rootNamespace": name, "discoverySelectors": labelSelector,
	"serviceEntryVisibility": fields{
		"defaultVisibility": keep,
		"policies":          fields{"visibility": keep, "matchingRules": fields{"namespaceSelector": labelSelector}},
	},
}

// mesh reduces a MeshConfig. One that ambit would refuse becomes another that it refuses.
func (s *Scrubber) mesh(text string) string {
	const invalid = "not valid when it was recorded"
	if _, err := fact.ParseMesh(text); err != nil {
		return invalid
	}
	// A trip through the message gives every field its usual spelling.
	var config meshapi.MeshConfig
	var decoded map[string]value
	data, err := yaml.YAMLToJSON([]byte(text))
	if err == nil && string(data) != "null" {
		err = config.UnmarshalJSON(data)
	}
	if err == nil {
		data, err = config.MarshalJSON()
	}
	if err == nil {
		err = json.Unmarshal(data, &decoded)
	}
	if err == nil {
		data, err = json.Marshal(meshConfig.apply(s, decoded))
	}
	if err != nil {
		return invalid
	}
	return string(data)
}
