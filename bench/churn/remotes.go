package churn

import (
	"fmt"
	"maps"
	"slices"

	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/ambit-mesh/ambit/internal/lab/sim"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Remote is another cluster of the mesh. A server reads it once the local cluster has a Secret
// whose name is its ID, and it has no events before that.
type Remote struct {
	ID      string
	Initial []metav1.Object
}

// Joins returns the ID of the Remote for which an object is the Secret, or "".
func Joins(obj metav1.Object) string {
	if secret, ok := obj.(*corev1.Secret); ok {
		return secret.Name
	}
	return ""
}

// PhaseJoin is the phase in which the remotes get their Secrets.
const PhaseJoin = "remote-join"

const (
	labelGlobal  = "istio.io/global"
	globalScopes = "serviceScopeConfigs: [{scope: GLOBAL, servicesSelector: {matchLabels: {" + labelGlobal + ": \"true\"}}}]"
)

// multicluster has the same apps in every cluster, each with a global Service. A storm in the
// local cluster comes first, so that what the remotes add to a server is not what any load would.
func multicluster(size Size) *Script {
	factory, mesh := sim.NewFactory(size.Seed), fact.Reader{}.MeshKey()
	script := &Script{Name: "multicluster", OneNetwork: size.OneNetwork}
	join := Phase{Name: PhaseJoin, Settle: settle}
	var remotes []*referenceCluster
	for i := range 1 + size.Remotes {
		c := &referenceCluster{Factory: factory, size: size, policies: map[int]*securityv1.AuthorizationPolicy{}}
		// The local cluster's addresses are followed by those of its storm.
		if c.made = i * size.Pods; i > 0 {
			c.made += size.changes()
		}
		network := fmt.Sprint("network-", i)
		if size.OneNetwork {
			network = "network-0"
		}
		system := factory.Namespace(mesh.Namespace, false)
		system.Labels[fact.LabelNetwork] = network
		objects := append([]metav1.Object{system}, c.initial()...)
		for _, obj := range objects {
			if service, ok := obj.(*corev1.Service); ok {
				service.Labels[labelGlobal] = "true"
			}
		}
		if i == 0 {
			script.Initial = append(objects, &corev1.ConfigMap{ObjectMeta: factory.Meta(mesh.Namespace, mesh.Name, nil), Data: map[string]string{"mesh": globalScopes}})
			script.Phases = []Phase{c.storm()}
			continue
		}
		objects = slices.DeleteFunc(objects, func(obj metav1.Object) bool { _, ok := obj.(*securityv1.AuthorizationPolicy); return ok })
		if !size.OneNetwork {
			objects = append(objects, eastWestGateway(factory.Meta(mesh.Namespace, "eastwest", map[string]string{fact.LabelNetwork: network}), fmt.Sprint("198.51.100.", i)))
		}
		c.id = fmt.Sprint("remote-", i)
		remotes, script.Remotes = append(remotes, c), append(script.Remotes, Remote{c.id, objects})
		join.Events = append(join.Events, Event{Object: &corev1.Secret{ObjectMeta: factory.Meta(mesh.Namespace, c.id, nil)}})
	}

	next := resizer(remotes, (1+size.Remotes)*size.Pods+size.changes())
	quiet, storm := Phase{Name: "remote-quiet", Settle: settle}, Phase{Name: "remote-storm"}
	for range size.lonePods() {
		quiet.Events = append(quiet.Events, next())
	}
	for i := range size.changes() {
		event := next()
		event.At = due(i, size.Rate)
		storm.Events = append(storm.Events, event)
	}
	script.Phases = append(script.Phases, join, quiet, storm)
	return script
}

// resizer returns a series of events that each add a pod to an app of a remote, or delete its oldest.
// It goes round all the apps before it returns to one. Across networks proxies see only the number
// of an app's pods, so a change that was soon undone would let a slow server skip both.
func resizer(remotes []*referenceCluster, firstIP int) (next func() Event) {
	type app struct {
		cluster *referenceCluster
		index   int
		pods    []*corev1.Pod
		grows   bool
	}
	var apps []*app
	for _, c := range remotes {
		pods := map[int][]*corev1.Pod{}
		for _, p := range c.pods {
			pods[p.app] = append(pods[p.app], p.Pod)
		}
		for _, i := range slices.Sorted(maps.Keys(pods)) {
			apps = append(apps, &app{c, i, pods[i], len(apps)%2 == 0 || len(pods[i]) == 1})
		}
	}
	random, played := remotes[0].Rand, 0
	random.Shuffle(len(apps), func(i, j int) { apps[i], apps[j] = apps[j], apps[i] })
	return func() Event {
		a := apps[played%len(apps)]
		c, event := a.cluster, Event{Cluster: a.cluster.id, Deleted: !a.grows}
		if a.grows {
			pod := c.RunningPod(c.apps[a.index], c.nodes[random.IntN(len(c.nodes))], sim.PodIP(firstIP+played))
			event.Object, a.pods = pod, append(a.pods, pod)
		} else {
			event.Object, a.pods = a.pods[0], a.pods[1:]
		}
		a.grows, played = !a.grows, played+1
		return event
	}
}

func eastWestGateway(meta metav1.ObjectMeta, ip string) *gatewayv1.Gateway {
	return &gatewayv1.Gateway{
		ObjectMeta: meta,
		Spec: gatewayv1.GatewaySpec{GatewayClassName: fact.ClassEastWest, Listeners: []gatewayv1.Listener{{
			Name: "mesh", Port: 15008, Protocol: "HBONE", TLS: &gatewayv1.ListenerTLSConfig{Mode: new(gatewayv1.TLSModeTerminate)},
		}}},
		Status: gatewayv1.GatewayStatus{Addresses: []gatewayv1.GatewayStatusAddress{{Type: new(gatewayv1.IPAddressType), Value: ip}}},
	}
}
