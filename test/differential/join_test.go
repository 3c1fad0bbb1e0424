package differential_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/ambit-mesh/ambit/internal/cli"
	"github.com/ambit-mesh/ambit/internal/lab/istiod"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
)

// behindAGateway is a cluster on the network "east", with a global Service, and an east-west gateway as istiod deploys one.
const behindAGateway = `---
{apiVersion: v1, kind: Namespace, metadata: {name: istio-system, labels: {topology.istio.io/network: east}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system},
 data: {mesh: 'serviceScopeConfigs: [{scope: GLOBAL, servicesSelector: {matchLabels: {istio.io/global: "true"}}}]'}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop, labels: {istio.io/global: "true"}}, spec: {clusterIP: 10.96.1.1, selector: {app: web}, ports: [{name: tcp, port: 80}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop, labels: {app: web}, annotations: {ambient.istio.io/redirection: enabled}},
 spec: {nodeName: one, containers: [{name: c, image: i}]}, status: {phase: Running, podIP: 10.1.0.7, conditions: [{type: Ready, status: "True"}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: web, namespace: shop, labels: {kubernetes.io/service-name: web}},
 addressType: IPv4, ports: [{name: tcp, port: 80}], endpoints: [{addresses: [10.1.0.7], targetRef: {kind: Pod, namespace: shop, name: web}}]}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: east-west, namespace: istio-system, labels: {topology.istio.io/network: east}},
 spec: {gatewayClassName: istio-east-west, listeners: [{name: mesh, port: 15008, protocol: HBONE, tls: {options: {gateway.istio.io/tls-terminate-mode: ISTIO_MUTUAL}}}]},
 status: {addresses: [{value: 198.51.100.1}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: east-west, namespace: istio-system, labels: {topology.istio.io/network: east}},
 spec: {clusterIP: 10.96.1.2, selector: {gateway.networking.k8s.io/gateway-name: east-west}, ports: [{name: mesh, port: 15008}]}}
`

// TestTheGatewayNeedsNoRemoteSecret shows that istiod ignores what a join makes, and still gives an east-west gateway its cluster's pods.
func TestTheGatewayNeedsNoRemoteSecret(t *testing.T) {
	east, west := startCluster(t), startCluster(t)
	east.SyncYAML(behindAGateway)
	west.SyncYAML("---\n{apiVersion: v1, kind: Namespace, metadata: {name: istio-system, labels: {topology.istio.io/network: west}}}")
	east.FillTokenSecrets("istio-system")
	west.FillTokenSecrets("istio-system")
	var out strings.Builder
	kubeconfig := kubetest.Contexts(t, map[string]*kubetest.Cluster{"east": east, "west": west})
	if cli.Run(t.Context(), strings.Fields("cluster join east west --id east=east,west=west --kubeconfig "+kubeconfig), &out, &out) != 0 {
		t.Fatal(&out)
	}

	// With no timeout, a remote cluster that it could not sync would keep it unready.
	p, err := istiod.Start(east.Kubeconfig(), "AMBIENT_ENABLE_MULTI_NETWORK=true", "CLUSTER_ID=east", "PILOT_REMOTE_CLUSTER_TIMEOUT=0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Stop)
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	if err := p.AwaitReady(ctx); err != nil {
		t.Fatal(err)
	}

	const cluster = "inbound-vip|80|tcp|web.shop.svc.cluster.local"
	for _, c := range []struct{ kind, name, want string }{
		{"listener.v3.Listener", "", "web.shop.svc.cluster.local"}, {"cluster.v3.Cluster", "", cluster}, {"endpoint.v3.ClusterLoadAssignment", cluster, "10.1.0.7"},
	} {
		resources, err := askAsGateway(ctx, p.XDSAddr(), c.kind, strings.Fields(c.name))
		if !slices.ContainsFunc(resources, func(r *anypb.Any) bool { return bytes.Contains(r.GetValue(), []byte(c.want)) }) {
			t.Errorf("none of %d resources of the type %s has %s: %v", len(resources), c.kind, c.want, err)
		}
	}
}

func askAsGateway(ctx context.Context, address, kind string, names []string) ([]*anypb.Any, error) {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(ctx)
	if err != nil {
		return nil, err
	}
	metadata, err := structpb.NewStruct(map[string]any{"NAMESPACE": "istio-system", "CLUSTER_ID": "east", "NETWORK": "east",
		"LABELS": map[string]any{"gateway.istio.io/managed": "istio.io-eastwest-controller", "gateway.networking.k8s.io/gateway-name": "east-west"}})
	if err != nil {
		return nil, err
	}
	node := &corev3.Node{Id: "waypoint~10.1.0.9~east-west.istio-system~istio-system.svc.cluster.local", Metadata: metadata}
	if err := stream.Send(&discoveryv3.DiscoveryRequest{Node: node, TypeUrl: "type.googleapis.com/envoy.config." + kind, ResourceNames: names}); err != nil {
		return nil, fmt.Errorf("ask istiod: %w", err)
	}
	response, err := stream.Recv()
	return response.GetResources(), err
}
