package churn

import (
	"strconv"
	"time"

	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/lab/sim"
)

const settle = 300 * time.Millisecond

// A referenceCluster has pods that appear ready and vanish at once, and no
// EndpointSlices, so that each event is one change to one workload.
type referenceCluster struct {
	*sim.Factory
	id       string // of a remote
	size     Size
	nodes    []*corev1.Node
	apps     []*corev1.Pod // templates
	policies map[int]*securityv1.AuthorizationPolicy
	pods     []referencePod // the next to be deleted first
	made     int
}

type referencePod struct {
	*corev1.Pod
	app int
}

func reference(size Size) *Script {
	c := &referenceCluster{Factory: sim.NewFactory(size.Seed), size: size, policies: map[int]*securityv1.AuthorizationPolicy{}}
	lone := size.lonePods()
	script := &Script{Initial: c.initial()}
	script.Phases = []Phase{c.quiet(lone), c.storm(), c.noise()}
	if policy := c.policy(min(10, lone)); len(policy.Events) > 0 {
		script.Phases = append(script.Phases, policy)
	} else {
		script.Notes = append(script.Notes, "There is no policy phase, because no namespace has a second app to point a policy at.")
	}
	return script
}

func (c *referenceCluster) initial() []metav1.Object {
	var objects []metav1.Object
	for i := range c.size.Namespaces {
		objects = append(objects, c.Namespace(namespaceName(i), true))
	}
	for i := range c.size.Nodes {
		c.nodes = append(c.nodes, c.Node())
		objects = append(objects, c.nodes[i])
	}
	for i := range c.size.apps() {
		namespace, app := namespaceName(i*c.size.Namespaces/c.size.apps()), appName(i)
		c.apps = append(c.apps, c.Template(namespace, app, sim.ReplicaSet))
		objects = append(objects, c.Service(namespace, app))
		if i%2 == 0 {
			c.policies[i] = c.Policy(namespace, "allow-"+app, app, "frontend")
			objects = append(objects, c.policies[i])
		}
	}
	for i := range c.size.Pods {
		objects = append(objects, c.add(c.size.appOf(i), i%len(c.nodes)))
	}
	c.Rand.Shuffle(len(c.pods), func(i, j int) { c.pods[i], c.pods[j] = c.pods[j], c.pods[i] })
	return objects
}

func (c *referenceCluster) add(app, node int) *corev1.Pod {
	pod := c.RunningPod(c.apps[app], c.nodes[node], sim.PodIP(c.made))
	c.made++
	c.pods = append(c.pods, referencePod{pod, app})
	return pod
}

func (c *referenceCluster) quiet(pods int) Phase {
	phase := Phase{Name: "quiet", Settle: settle}
	for range pods {
		phase.Events = append(phase.Events, Event{Object: c.add(c.Rand.IntN(len(c.apps)), c.Rand.IntN(len(c.nodes)))})
	}
	return phase
}

// storm replaces pods: it adds one to an app, then deletes an older one of that app.
func (c *referenceCluster) storm() Phase {
	phase := Phase{Name: "storm"}
	for i := range c.size.changes() {
		event, old := Event{At: due(i, c.size.Rate)}, c.pods[0]
		if i%2 == 0 {
			event.Object = c.add(old.app, c.Rand.IntN(len(c.nodes)))
		} else {
			event.Object, event.Deleted, c.pods = old.Pod, true, c.pods[1:]
		}
		phase.Events = append(phase.Events, event)
	}
	return phase
}

// noise is five times as fast as the storm, and a third as long.
func (c *referenceCluster) noise() Phase {
	phase := Phase{Name: "noise"}
	for i := range c.size.changes() * 5 / 3 {
		pod := &c.pods[i%len(c.pods)]
		pod.Pod = sim.Annotated(pod.Pod, "example.com/heartbeat", strconv.Itoa(i))
		phase.Events = append(phase.Events, Event{At: due(i, 5*c.size.Rate), Object: pod.Pod})
	}
	return phase
}

// policy points policies at the next app of their namespace, which has none.
func (c *referenceCluster) policy(edits int) Phase {
	phase := Phase{Name: "policy", Settle: settle}
	for _, i := range c.Rand.Perm(len(c.apps) - 1) {
		if p := c.policies[i]; p != nil && c.apps[i+1].Namespace == p.Namespace && len(phase.Events) < edits {
			phase.Events = append(phase.Events, Event{Object: sim.EditPolicy(p, appName(i+1), "frontend")})
		}
	}
	return phase
}
