package differential_test

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A marker is an object that shows a number, its $N, in a resource. Each kind has
// its own ordered watch, so a server that shows the number has seen every earlier
// change of that kind.
type marker struct {
	typ      client.Type
	resource string
	manifest string
}

// The markers' namespace matches every discovery selector that histories use.
const markerNamespace = `{apiVersion: v1, kind: Namespace, metadata: {name: marker, labels: {team: red, istio.io/dataplane-mode: ambient}}}`

// Namespaces, RuntimeClasses and the mesh ConfigMap cannot show a number. The
// pod's marker, which is written after every step, stands in for them.
var markers = map[fact.Kind]marker{
	fact.KindPod: {client.Address, "Kubernetes//Pod/marker/marker", `{apiVersion: v1, kind: Pod,
		metadata: {name: marker, namespace: marker, labels: {version: "$N", gateway.networking.k8s.io/gateway-name: marker}},
		spec: {nodeName: marker, containers: [{name: app, image: app}]}, status: {podIP: 10.9.0.1}}`},
	fact.KindNode: {client.Address, "Kubernetes//Pod/marker/marker", `{apiVersion: v1, kind: Node,
		metadata: {name: marker, labels: {topology.kubernetes.io/zone: "$N"}}}`},
	fact.KindGatewayClass: {client.Address, "Kubernetes//Pod/marker/marker", `{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass,
		metadata: {name: marker, annotations: {ambient.istio.io/waypoint-inbound-binding: PROXY/$N}},
		spec: {controllerName: example.org/marker}}`},
	fact.KindService: {client.Address, "marker/marker.marker.svc.cluster.local", `{apiVersion: v1, kind: Service,
		metadata: {name: marker, namespace: marker, labels: {istio.io/use-waypoint: marker}},
		spec: {clusterIP: 10.96.9.1, ports: [{port: $N}]}}`},
	fact.KindGateway: {client.Address, "marker/marker.marker.svc.cluster.local", `{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway,
		metadata: {name: marker, namespace: marker},
		spec: {gatewayClassName: marker, listeners: [{name: mesh, port: 15008, protocol: HBONE}]},
		status: {addresses: [{type: Hostname, value: n$N.example.org}]}}`},
	fact.KindEndpointSlice: {client.Address, "Kubernetes/discovery.k8s.io/EndpointSlice/marker/marker/10.9.0.2", `{
		apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
		metadata: {name: marker, namespace: marker, labels: {kubernetes.io/service-name: marker}},
		addressType: IPv4, ports: [{port: $N}], endpoints: [{addresses: [10.9.0.2]}]}`},
	fact.KindServiceEntry: {client.Address, "marker/marker.example.org", `{apiVersion: networking.istio.io/v1, kind: ServiceEntry,
		metadata: {name: marker, namespace: marker}, spec: {hosts: [marker.example.org], ports: [{name: tcp, number: $N}]}}`},
	fact.KindWorkloadEntry: {client.Address, "Kubernetes/networking.istio.io/WorkloadEntry/marker/marker", `{
		apiVersion: networking.istio.io/v1, kind: WorkloadEntry,
		metadata: {name: marker, namespace: marker}, spec: {address: 10.9.0.3, labels: {version: "$N"}}}`},
	fact.KindAuthorizationPolicy: {client.Authorization, "marker/marker", `{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy,
		metadata: {name: marker, namespace: marker}, spec: {rules: [{to: [{operation: {ports: ["$N"]}}]}]}}`},
	fact.KindPeerAuthentication: {client.Authorization, "marker/converted_peer_authentication_marker", `{
		apiVersion: security.istio.io/v1, kind: PeerAuthentication, metadata: {name: marker, namespace: marker},
		spec: {selector: {matchLabels: {app: marker}}, mtls: {mode: STRICT}, portLevelMtls: {"$N": {mode: PERMISSIVE}}}}`},
}

// setMarker changes what the next sync writes.
func (r *rig) setMarker(manifest string) {
	objects, err := kubetest.Parse([]byte("---\n" + strings.ReplaceAll(manifest, "\t", " ")))
	if err != nil {
		r.t.Fatal(err)
	}
	r.markers[keyOf(objects[0])] = objects[0]
}

// mark gives a kind's marker a new number, which is a valid port.
func (r *rig) mark(kind fact.Kind) {
	if m, ok := markers[kind]; ok {
		r.marks++
		r.numbers[kind] = strconv.Itoa(20000 + r.marks%40000)
		r.setMarker(strings.ReplaceAll(m.manifest, "$N", r.numbers[kind]))
	}
}

// behind returns an error unless a client shows the current number of every marker.
func (r *rig) behind(c *client.Client) error {
	for kind, m := range markers {
		if got, _ := c.Get(m.typ, m.resource); !strings.Contains(fmt.Sprint(got.Message()), r.numbers[kind]) {
			return fmt.Errorf("the %s marker is not at %s: %v", kind, r.numbers[kind], got.Message())
		}
	}
	return nil
}
