package churn

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

func TestAScaledScriptIsStillACluster(t *testing.T) {
	for _, name := range []string{"rollout", "jobs", "statefulset", "drain"} {
		source := build(t, name, Size{Pods: 100, Nodes: 10, Rate: 40})
		before, _ := json.Marshal(source)
		for _, pods := range []int{1, 37, 100, 150, 300} {
			t.Run(fmt.Sprint(name, pods), func(t *testing.T) {
				script, err := source.Scale(pods)
				if err != nil {
					t.Fatal(err)
				}
				times := float64(pods) / float64(source.Pods())
				if nodes := checkScaled(t, script); script.Pods() != pods || nodes != int(math.Ceil(10*times)) {
					t.Errorf("got %d pods on %d nodes", script.Pods(), nodes)
				}
				if got, want := podEvents(script), times*podEvents(source); pods > 1 && (got < 0.7*want || got > 1.3*want) {
					t.Errorf("pods change %g times, want about %g", got, want)
				}
			})
		}
		if after, _ := json.Marshal(source); string(after) != string(before) {
			t.Errorf("scaling %s changed the original", name)
		}
	}
}

func podEvents(s *Script) (n float64) {
	for _, e := range s.Phases[0].Events {
		if _, ok := e.Object.(*corev1.Pod); ok {
			n++
		}
	}
	return n
}

// checkScaled checks that pods are on nodes that exist, have addresses of their own, and are what slices say.
func checkScaled(t *testing.T, s *Script) (nodes int) {
	objects, holders := map[fact.Key]metav1.Object{}, map[string]string{}
	var events []Event
	for _, obj := range s.Initial {
		if _, ok := obj.(*corev1.Node); ok {
			nodes++
		}
		events = append(events, Event{Object: obj})
	}
	listed := map[string]bool{}
	for _, e := range append(events, s.Phases[0].Events...) {
		key := kinds.KeyOf(e.Object)
		if e.Deleted && objects[key] == nil {
			t.Fatalf("%s is deleted, but does not exist", key)
		} else if objects[key] = e.Object; e.Deleted {
			delete(objects, key)
		}
		switch o := e.Object.(type) {
		case *corev1.Pod:
			if node := o.Spec.NodeName; node != "" && objects[fact.Key{Kind: fact.KindNode, Name: node}] == nil {
				t.Fatalf("%s is on %s, which does not exist", key, node)
			}
			switch ip := o.Status.PodIP; {
			case ip == "":
			case e.Deleted || o.Status.Phase != corev1.PodRunning:
				if holders[ip] == o.Name {
					delete(holders, ip)
				}
			case holders[ip] != "" && holders[ip] != o.Name:
				t.Fatalf("%s has the address of %s", key, holders[ip])
			default:
				holders[ip] = o.Name
			}
		case *discoveryv1.EndpointSlice:
			for _, endpoint := range o.Endpoints {
				ref := endpoint.TargetRef
				pod, _ := objects[fact.Key{Kind: fact.KindPod, Namespace: ref.Namespace, Name: ref.Name}].(*corev1.Pod)
				if listed[ref.Name] = true; !e.Deleted && (pod == nil || pod.UID != ref.UID || pod.Status.PodIP != endpoint.Addresses[0]) {
					t.Fatalf("%s disagrees with %s", key, ref.Name)
				}
			}
		}
	}
	for _, obj := range s.Initial {
		if _, ok := obj.(*corev1.Pod); ok && !listed[obj.GetName()] {
			t.Fatalf("no slice lists %s", obj.GetName())
		}
	}
	return nodes
}

func TestScalingHasLimits(t *testing.T) {
	busy := build(t, "reference", Size{Pods: 40})
	for want, scale := range map[string]func() (*Script, error){
		"starts with no pods": func() (*Script, error) { return new(Script).Scale(10) },
		"from 1 to":           func() (*Script, error) { return busy.Scale(0) },
		"the limits are":      func() (*Script, error) { return busy.Scale(maxPods) },
	} {
		if _, err := scale(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
