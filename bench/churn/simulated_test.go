package churn

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

func TestASeedDecidesEverything(t *testing.T) {
	for _, name := range Names() {
		encode := func(seed uint64) string {
			data, err := json.Marshal(build(t, name, Size{Seed: seed, Pods: 40, Nodes: 5, Rate: 20}))
			if err != nil {
				t.Fatal(err)
			}
			return string(data)
		}
		if first := encode(1); first != encode(1) || first == encode(2) {
			t.Errorf("%s: the script does not follow from its seed", name)
		}
	}
}

func TestScenariosKeepKubernetesRules(t *testing.T) {
	// shown is what a scenario must be seen to do, so that no rule holds for want of cases.
	shown := map[string][]string{
		"rollout":     {"surge", "several slices", "anti-affinity", "node selector", "gone"},
		"statefulset": {"ordered", "parallel", "gone"},
		"autoscale":   {"surge", "gone"},
		"drain":       {"cordon", "gone"},
		"join":        {"captured late"},
		"policy":      {"policy deleted"},
		"jobs":        {"IP shown twice", "node selector", "gone"},
	}
	for _, name := range Names() {
		for _, size := range []Size{
			{Seed: 1, Pods: 1000, Nodes: 60, Rate: 300},
			{Seed: 2, Pods: 35, Nodes: 2, Namespaces: 3, Rate: 50},
			{Seed: 3, Pods: 1, Rate: 10},
		} {
			t.Run(fmt.Sprint(name, size.Pods), func(t *testing.T) {
				script := build(t, name, size)
				c := check(t, script)
				if events := script.Phases[0].Events; name != "reference" &&
					(len(events) != int(size.Rate*15) || (15*time.Second-events[len(events)-1].At).Abs() > time.Second/5) {
					t.Errorf("got %d events until %v, want %g a second for 15 s", len(events), events[len(events)-1].At, size.Rate)
				}
				for _, what := range shown[name] {
					if size.Pods == 1000 && !c.saw[what] {
						t.Errorf("never saw: %s", what)
					}
				}
			})
		}
	}
}

// A checker follows a script, and knows only what its objects say.
type checker struct {
	*testing.T
	scenario string
	objects  map[fact.Key]metav1.Object
	apps     map[string]map[string]*corev1.Pod
	replicas map[string]int // at the start
	holders  map[string]types.UID
	lastHeld map[string]fact.Key
	saw      map[string]bool
}

func check(t *testing.T, script *Script) *checker {
	c := &checker{
		t, script.Name, map[fact.Key]metav1.Object{}, map[string]map[string]*corev1.Pod{}, map[string]int{},
		map[string]types.UID{}, map[string]fact.Key{}, map[string]bool{},
	}
	for _, obj := range script.Initial {
		if c.objects[kinds.KeyOf(obj)] != nil {
			t.Fatalf("%s is there twice", kinds.KeyOf(obj))
		}
		c.apply(Event{Object: obj}, true)
	}
	for app, pods := range c.apps {
		c.replicas[app] = len(pods)
	}
	for _, phase := range script.Phases {
		if !slices.IsSortedFunc(phase.Events, func(a, b Event) int { return int(a.At - b.At) }) {
			t.Errorf("%s is out of order", phase.Name)
		}
		for _, e := range phase.Events {
			c.apply(e, false)
		}
	}
	return c
}

func (c *checker) apply(e Event, initial bool) {
	key := kinds.KeyOf(e.Object)
	old := c.objects[key]
	if _, err := kinds.Read(fact.Reader{}, e.Object); err != nil || e.Object.GetUID() == "" ||
		e.Deleted && old == nil || old != nil && old.GetUID() != e.Object.GetUID() {
		c.Fatalf("%s is unreadable (%v), or does not follow from its last version", key, err)
	}
	if c.objects[key] = e.Object; e.Deleted {
		delete(c.objects, key)
	}
	switch o := e.Object.(type) {
	case *corev1.Pod:
		was, _ := old.(*corev1.Pod)
		c.pod(was, o, e.Deleted, initial || c.scenario == "reference")
	case *discoveryv1.EndpointSlice:
		if !e.Deleted {
			c.slice(o, initial)
		}
	case *corev1.Node:
		c.note("cordon", o.Spec.Unschedulable)
	default:
		c.note("policy deleted", e.Deleted)
	}
}

func (c *checker) note(what string, seen bool) { c.saw[what] = c.saw[what] || seen }

func ready(p *corev1.Pod) bool { f := fact.NewPod(p); return f != nil && f.Ready }

// stage numbers the steps of a pod's life.
func stage(p *corev1.Pod) int {
	return slices.Index([]bool{p.DeletionTimestamp != nil, p.Status.Phase == corev1.PodSucceeded, ready(p),
		p.Status.PodIP != "", p.Spec.NodeName != "", true}, true)
}

func (c *checker) pod(was, p *corev1.Pod, deleted, instant bool) {
	const terminating, pending = 0, 5
	app := p.Labels["app"]
	if c.apps[app] == nil {
		c.apps[app] = map[string]*corev1.Pod{}
	}
	if c.apps[app][p.Name] = p; deleted {
		delete(c.apps[app], p.Name)
		c.note("gone", true)
	}

	if ip := p.Status.PodIP; ip != "" && !deleted && p.Status.Phase == corev1.PodRunning {
		if holder := c.holders[ip]; holder != "" && holder != p.UID {
			c.Fatalf("%s has %s, which a running pod holds", p.Name, ip)
		}
		c.note("IP shown twice", c.lastHeld[ip] != kinds.KeyOf(p) && c.objects[c.lastHeld[ip]] != nil)
		c.holders[ip], c.lastHeld[ip] = p.UID, kinds.KeyOf(p)
	} else if c.holders[ip] == p.UID {
		delete(c.holders, ip)
	}
	if p.Spec.NodeName != "" && (was == nil || was.Spec.NodeName == "") {
		c.placement(p)
	}
	if instant {
		return
	}

	if was == nil && stage(p) != pending || deleted && stage(p) != terminating ||
		was != nil && stage(p) != terminating && stage(p) != stage(was) && stage(p) != stage(was)-1 {
		c.Fatalf("%s skipped a step of its life, to stage %d", p.Name, stage(p))
	}
	if key := fact.AnnotationRedirection; was != nil && was.Annotations[key] != p.Annotations[key] {
		ns := c.objects[fact.Key{Kind: fact.KindNamespace, Name: p.Namespace}]
		if (ns.GetLabels()[fact.LabelDataplaneMode] == "ambient") != (p.Annotations[key] == "enabled") {
			c.Fatalf("the capture of %s changed against its namespace's label", p.Name)
		}
		c.note("captured late", ready(p))
	}
	if c.scenario == "statefulset" {
		c.ordering(was, p)
	} else if p.OwnerReferences[0].Kind == "ReplicaSet" {
		c.bounds(app)
	}
}

func (c *checker) placement(p *corev1.Pod) {
	node := c.objects[fact.Key{Kind: fact.KindNode, Name: p.Spec.NodeName}].(*corev1.Node)
	if node.Spec.Unschedulable || !labels.SelectorFromSet(p.Spec.NodeSelector).Matches(labels.Set(node.Labels)) {
		c.Fatalf("%s is on %s, which is cordoned or not selected", p.Name, node.Name)
	}
	c.note("node selector", len(p.Spec.NodeSelector) > 0)
	c.note("anti-affinity", p.Spec.Affinity != nil)
	for _, other := range c.apps[p.Labels["app"]] {
		if p.Spec.Affinity != nil && other != p && other.Spec.NodeName == node.Name {
			c.Fatalf("%s shares %s with %s", p.Name, node.Name, other.Name)
		}
	}
}

func (c *checker) bounds(app string) {
	var live, available, starting int
	for _, p := range c.apps[app] {
		if p.DeletionTimestamp == nil {
			live++
			if len(p.Status.ContainerStatuses) > 0 && p.Status.ContainerStatuses[0].Ready {
				available++
			} else {
				starting++
			}
		}
	}
	n := c.replicas[app]
	c.note("surge", live > n)
	switch c.scenario {
	case "rollout", "slow-clients":
		if live > n+(n+3)/4 || available < n-n/4 {
			c.Fatalf("%s of %d replicas has %d pods, %d of them ready", app, n, live, available)
		}
	case "autoscale":
		if live < n || live > 2*n || starting > max(4, live/5)*2 {
			c.Fatalf("%s of %d replicas has %d pods, %d of them starting", app, n, live, starting)
		}
	}
}

// ordering relies on the even apps being the OrderedReady ones.
func (c *checker) ordering(was, p *corev1.Pod) {
	number := func(name string) int {
		n, _ := strconv.Atoi(name[strings.LastIndex(name, "-")+1:])
		return n
	}
	app, created := p.Labels["app"], was == nil
	if !created && (was.DeletionTimestamp != nil || p.DeletionTimestamp == nil) {
		return
	}
	below, othersTerminating := 0, false
	for _, other := range c.apps[app] {
		if number(other.Name) < number(p.Name) && ready(other) {
			below++
		}
		othersTerminating = othersTerminating || other != p && other.DeletionTimestamp != nil
	}
	inOrder := below == number(p.Name) && !othersTerminating
	if number(app)%2 == 1 {
		c.note("parallel", !inOrder)
	} else if c.note("ordered", true); !inOrder {
		c.Fatalf("%s started or stopped out of turn", p.Name)
	}
}

// slice checks that a slice says of each pod what the pod says, and that an app's
// only slice leaves no pod out.
func (c *checker) slice(s *discoveryv1.EndpointSlice, initial bool) {
	app := s.Labels[discoveryv1.LabelServiceName]
	if len(s.Endpoints) > 100 {
		c.Fatalf("%s has %d endpoints", s.Name, len(s.Endpoints))
	}
	unlisted := maps.Clone(c.apps[app])
	for _, e := range s.Endpoints {
		p := unlisted[e.TargetRef.Name]
		if p == nil || p.UID != e.TargetRef.UID || p.Status.Phase != corev1.PodRunning || p.Status.PodIP != e.Addresses[0] ||
			ready(p) != *e.Conditions.Ready || (p.DeletionTimestamp != nil) != *e.Conditions.Terminating {
			c.Fatalf("%s disagrees with %s", s.Name, e.TargetRef.Name)
		}
		delete(unlisted, p.Name)
	}
	if c.replicas[app] > 50 || initial && len(c.apps[app]) > 100 {
		c.note("several slices", len(s.Endpoints) == 100)
		return
	}
	for _, p := range unlisted {
		if p.Status.Phase == corev1.PodRunning {
			c.Fatalf("%s leaves out %s", s.Name, p.Name)
		}
	}
}
