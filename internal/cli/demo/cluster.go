package demo

import (
	"time"

	securityapi "istio.io/api/security/v1beta1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/ambit-mesh/ambit/internal/lab/sim"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const nodes = 36

// newCluster returns the built-in cluster, with churn that never ends and leaves its size as it is.
func newCluster() *sim.Cluster {
	c := sim.New(1, nodes)
	for _, name := range []string{"istio-system", "legacy"} {
		c.AddNamespace(name, false)
	}
	for _, name := range []string{"shop", "payments", "storage", "reports"} {
		c.AddNamespace(name, true)
	}
	deployment := func(namespace, name string, replicas int) *sim.App {
		return c.AddApp(&sim.App{Namespace: namespace, Name: name, Controller: sim.ReplicaSet, Replicas: replicas, Pool: sim.PoolGeneral, Spread: true})
	}
	repeat := func(pause time.Duration, op func(*sim.App, func()), a *sim.App) {
		c.Repeat(pause, func(done func()) { op(a, done) })
	}
	repeat(time.Second, c.Autoscale, deployment("shop", "frontend", 24))
	repeat(200*time.Millisecond, c.Rollout, deployment("shop", "catalog", 16))
	repeat(20*time.Second, c.Rollout, deployment("shop", "search", 40))
	repeat(30*time.Second, c.Rollout, deployment("legacy", "billing", 6))
	cart, ledger := deployment("shop", "cart", 8), deployment("payments", "ledger", 6)
	repeat(8*time.Second, c.Rollout, cart)
	repeat(15*time.Second, c.Rollout, deployment("payments", "fraud", 8))
	repeat(10*time.Second, c.Rollout, c.AddApp(&sim.App{Namespace: "storage", Name: "db", Controller: sim.StatefulSet, Replicas: 3, Spread: true}))
	repeat(2*time.Second, c.RunJob, c.AddApp(&sim.App{Namespace: "reports", Name: "export", Controller: sim.Job, Replicas: 4, Pool: sim.PoolBatch}))

	c.Put(c.Policy("payments", "allow-ledger", ledger.Name, "fraud", "waypoint"))
	edited := c.Policy("shop", "allow-cart", cart.Name, "frontend")
	c.Put(edited)
	c.Repeat(6*time.Second, func(done func()) {
		callers := []string{"frontend", "search"}
		edited = sim.EditPolicy(edited, cart.Name, callers[:1+edited.Generation%2]...)
		c.Put(edited)
		done()
	})
	strict := &securityv1.PeerAuthentication{ObjectMeta: c.Meta("payments", "strict", nil)}
	strict.Spec.Mtls = &securityapi.PeerAuthentication_MutualTLS{Mode: fact.Strict}
	c.Put(strict)

	addSidecarPod(c)
	addWaypoint(c)
	addMistakes(c)
	return c
}

// fixedPod returns a pod that no controller replaces, with an IP from outside the simulator's range.
func fixedPod(c *sim.Cluster, namespace, app, ip string) *corev1.Pod {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node-1"},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Address: "172.16.0.2"}}},
	}
	p := c.RunningPod(c.Template(namespace, app, sim.ReplicaSet), node, ip)
	p.Annotations = nil
	return p
}

func addSidecarPod(c *sim.Cluster) {
	p := fixedPod(c, "legacy", "mailer", "10.127.0.1")
	p.Annotations = map[string]string{fact.AnnotationSidecarStatus: "{}", fact.LabelRevision: "default"}
	p.Spec.Containers = []corev1.Container{p.Spec.Containers[0], {Name: "istio-proxy", Args: []string{"proxy", "sidecar"}}}
	c.Put(p)
	istiod := c.Service("istio-system", "istiod") // which injected it
	istiod.Labels[fact.LabelRevision] = "default"
	c.Put(istiod)
}

// addWaypoint adds a waypoint in payments, and a Service that uses it.
func addWaypoint(c *sim.Cluster) {
	const name = "waypoint"
	labels := map[string]string{
		sim.LabelApp: name, fact.LabelGatewayName: name, fact.LabelGatewayManaged: "istio.io-mesh-controller", fact.LabelDataplaneMode: "none",
	}
	pod, service := fixedPod(c, "payments", name, "10.127.0.2"), c.Service("payments", name)
	labels["pod-template-hash"] = pod.Labels["pod-template-hash"]
	pod.Labels, service.Labels = labels, labels
	service.Spec.Ports = []corev1.ServicePort{{Name: "mesh", Protocol: corev1.ProtocolTCP, Port: 15008, TargetPort: intstr.FromInt32(15008)}}
	c.Put(pod)
	c.Put(service)
	c.Put(&gatewayv1.Gateway{
		ObjectMeta: c.Meta("payments", name, nil),
		Spec: gatewayv1.GatewaySpec{
			GatewayClassName: "istio-waypoint",
			Listeners:        []gatewayv1.Listener{{Name: "mesh", Port: 15008, Protocol: "HBONE"}},
		},
		Status: gatewayv1.GatewayStatus{Addresses: []gatewayv1.GatewayStatusAddress{
			{Type: new(gatewayv1.HostnameAddressType), Value: "waypoint.payments.svc.cluster.local"},
		}},
	})
	c.Put(serviceBehind(c, "payments", "ledger", name))
}

func serviceBehind(c *sim.Cluster, namespace, app, waypoint string) *corev1.Service {
	s := c.Service(namespace, app)
	s.Name, s.Labels[fact.LabelUseWaypoint] = app+"-api", waypoint
	return s
}

// addMistakes adds what gives two findings: a waypoint that does not exist, and a port range in a policy.
func addMistakes(c *sim.Cluster) {
	c.Put(serviceBehind(c, "shop", "search", "waypoint"))
	p := c.Policy("storage", "allow-db", "db", "backup")
	p.Spec.Rules[0].To[0].Operation.Ports = []string{"8080", "5432-5439"}
	c.Put(p)
}
