package churn

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Pods counts those of the initial state.
func (s *Script) Pods() (n int) {
	for _, obj := range s.Initial {
		if _, ok := obj.(*corev1.Pod); ok {
			n++
		}
	}
	return n
}

// Scale returns the script with the given number of pods at its start.
//
// Pods and nodes are copied or left out evenly, as when every workload changes its replicas.
// A copy has a name and addresses of its own, and changes when its original does.
// EndpointSlices follow their pods, and all other objects stay as they are.
func (s *Script) Scale(pods int) (*Script, error) {
	c := scaler{from: s.Pods(), to: pods, pods: map[types.NamespacedName]int{}, nodeIndex: map[string]int{}, taken: map[netip.Addr]bool{}, ips: map[copyOf]string{}}
	switch {
	case c.from == 0:
		return nil, fmt.Errorf("%s starts with no pods, so it cannot be scaled", s.Name)
	case pods < 1 || pods > maxPods:
		return nil, fmt.Errorf("pods must be from 1 to %d, not %d", maxPods, pods)
	}
	objects := slices.Clone(s.Initial)
	for _, phase := range s.Phases {
		for _, e := range phase.Events {
			objects = append(objects, e.Object)
		}
	}
	for _, obj := range objects {
		c.note(obj)
	}
	weight := 0
	for _, obj := range objects {
		weight += c.count(obj)
	}
	if nodes := c.scaled(len(c.nodes)); nodes > maxNodes || weight-len(objects) > maxCopies {
		return nil, fmt.Errorf("with %d pods it would have %d nodes and %d more objects and changes, and the limits are %d and %d",
			pods, nodes, weight-len(objects), maxNodes, maxCopies)
	}
	c.nameNodes()

	out := *s
	out.Initial, out.Phases = nil, slices.Clone(s.Phases)
	out.Notes = append(slices.Clip(s.Notes), fmt.Sprintf("It was scaled from %d pods to %d.", c.from, c.to))
	for _, obj := range s.Initial {
		out.Initial = append(out.Initial, c.copies(obj)...)
	}
	for i, phase := range s.Phases {
		out.Phases[i].Events = nil
		for _, e := range phase.Events {
			for _, e.Object = range c.copies(e.Object) {
				out.Phases[i].Events = append(out.Phases[i].Events, e)
			}
		}
	}
	return &out, nil
}

// maxCopies bounds the objects and events that scaling adds.
const maxCopies = 2_000_000

// A copyOf is the n-th copy of an address, of which copy 0 is the original.
type copyOf struct {
	ip string
	n  int
}

type scaler struct {
	from, to int
	// Pods and nodes are numbered as they first appear, and the number decides their copies.
	pods      map[types.NamespacedName]int
	nodeIndex map[string]int
	nodes     []string
	// newNodes has the copies of each node in turn.
	newNodes []string

	taken        map[netip.Addr]bool
	ips          map[copyOf]string
	last4, last6 netip.Addr
}

// scaled is how many copies the first n pods or nodes have together. It rounds up, so that the first has one.
func (c *scaler) scaled(n int) int { return (n*c.to + c.from - 1) / c.from }

// share is how many copies the i-th has.
func (c *scaler) share(i int) int { return c.scaled(i+1) - c.scaled(i) }

func (c *scaler) note(obj metav1.Object) {
	var node string
	var ips []string
	switch o := obj.(type) {
	case *corev1.Node:
		node = o.Name
	case *corev1.Pod:
		name := types.NamespacedName{Namespace: o.Namespace, Name: o.Name}
		if _, ok := c.pods[name]; !ok {
			c.pods[name] = len(c.pods)
		}
		node, ips = o.Spec.NodeName, []string{o.Status.PodIP}
		for _, ip := range o.Status.PodIPs {
			ips = append(ips, ip.IP)
		}
	case *corev1.Service:
		ips = o.Spec.ClusterIPs
	case *discoveryv1.EndpointSlice:
		for _, e := range o.Endpoints {
			ips = append(ips, e.Addresses...)
		}
	}
	if _, ok := c.nodeIndex[node]; !ok && node != "" {
		c.nodeIndex[node], c.nodes = len(c.nodes), append(c.nodes, node)
	}
	for _, text := range ips {
		if ip, err := netip.ParseAddr(text); err == nil {
			c.taken[ip] = true
		}
	}
}

func (c *scaler) nameNodes() {
	for i, name := range c.nodes {
		for n := range c.share(i) {
			c.newNodes = append(c.newNodes, copyName(name, n))
		}
	}
}

func copyName[T ~string](name T, n int) T {
	if n == 0 || name == "" {
		return name
	}
	return name + T("-copy-"+strconv.Itoa(n))
}

// node places the n-th copy of a pod on a copy of its node or, if that has none, on the node before.
func (c *scaler) node(name string, n int) string {
	i, ok := c.nodeIndex[name]
	if !ok {
		return name
	} else if c.share(i) == 0 {
		return c.newNodes[c.scaled(i)-1]
	}
	return c.newNodes[c.scaled(i)+n%c.share(i)]
}

// ip gives the same answer each time, so that copies share and reuse addresses as their originals do.
func (c *scaler) ip(text string, n int) string {
	ip, err := netip.ParseAddr(text)
	if n == 0 || err != nil {
		return text
	}
	key := copyOf{text, n}
	if c.ips[key] == "" {
		last, first := &c.last4, "100.64.0.0"
		if ip.Is6() {
			last, first = &c.last6, "fd00:5ca1:e::"
		}
		if !last.IsValid() {
			*last = netip.MustParseAddr(first)
		}
		for *last = last.Next(); c.taken[*last]; {
			*last = last.Next()
		}
		c.ips[key] = last.String()
	}
	return c.ips[key]
}

// count is how many copies an object has.
func (c *scaler) count(obj metav1.Object) int {
	switch o := obj.(type) {
	case *corev1.Node:
		return c.share(c.nodeIndex[o.Name])
	case *corev1.Pod:
		return c.share(c.pods[types.NamespacedName{Namespace: o.Namespace, Name: o.Name}])
	case *discoveryv1.EndpointSlice:
		if o.Labels[discoveryv1.LabelManagedBy] == fact.SliceController {
			return int(math.Ceil(float64(c.to) / float64(c.from)))
		}
	}
	return 1
}

func (c *scaler) copies(obj metav1.Object) []metav1.Object {
	all := make([]metav1.Object, c.count(obj))
	for n := range all {
		switch o := obj.(type) {
		case *corev1.Node:
			all[n] = new(*o)
		case *corev1.Pod:
			all[n] = c.pod(*o, n)
		case *discoveryv1.EndpointSlice:
			all[n] = c.slice(*o, n)
		default:
			return []metav1.Object{obj}
		}
		all[n].SetName(copyName(obj.GetName(), n))
		all[n].SetUID(copyName(obj.GetUID(), n))
	}
	return all
}

func (c *scaler) pod(p corev1.Pod, n int) *corev1.Pod {
	p.Spec.NodeName, p.Status.PodIP = c.node(p.Spec.NodeName, n), c.ip(p.Status.PodIP, n)
	p.Status.PodIPs = slices.Clone(p.Status.PodIPs)
	for i, ip := range p.Status.PodIPs {
		p.Status.PodIPs[i].IP = c.ip(ip.IP, n)
	}
	return &p
}

// slice has the n-th copies of a slice's pods. Any other endpoint stays in the original.
func (c *scaler) slice(s discoveryv1.EndpointSlice, n int) *discoveryv1.EndpointSlice {
	endpoints := s.Endpoints
	s.Endpoints = nil
	for _, e := range endpoints {
		copies := 1
		if ref := e.TargetRef; ref != nil && ref.Kind == "Pod" {
			if i, ok := c.pods[types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}]; ok {
				copies = c.share(i)
			}
			e.TargetRef = &corev1.ObjectReference{Kind: ref.Kind, Namespace: ref.Namespace, Name: copyName(ref.Name, n), UID: copyName(ref.UID, n)}
		}
		if n >= copies {
			continue
		}
		if e.Addresses = slices.Clone(e.Addresses); e.NodeName != nil {
			e.NodeName = new(c.node(*e.NodeName, n))
		}
		for i, ip := range e.Addresses {
			e.Addresses[i] = c.ip(ip, n)
		}
		s.Endpoints = append(s.Endpoints, e)
	}
	return &s
}
