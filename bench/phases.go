package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ambit-mesh/ambit/bench/churn"
	"github.com/ambit-mesh/ambit/bench/internal/plan"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// The phases that every run has around those of its script.
const (
	phaseStart        = "start"
	phaseConnect      = "connect"
	phaseCertificates = "certificates"
	phaseReconnect    = "reconnect"
	phaseResend       = "resend"
)

// A phase is a phase of the script, without its objects. Its events are numbered
// from first, and are followed by one that changes the barrier.
type phase struct {
	name   string
	first  plan.Event
	at     []time.Duration
	kinds  []fact.Kind
	settle time.Duration
}

func (p *phase) barrier() plan.Event { return p.first + plan.Event(len(p.at)) }

func (b *Bench) measures(name string) bool {
	return len(b.config.Phases) == 0 || slices.Contains(b.config.Phases, name)
}

// onlyStarts reports whether the run ends before the fleet connects.
func (b *Bench) onlyStarts() bool { return slices.Equal(b.config.Phases, []string{phaseStart}) }

// choosePhases returns the names of the phases to measure.
func (b *Bench) choosePhases(script *churn.Script) ([]string, error) {
	names := []string{phaseStart, phaseConnect}
	for _, p := range script.Phases {
		names = append(names, p.Name)
	}
	names = append(names, phaseReconnect, phaseResend)
	for _, name := range b.config.Phases {
		if name == phaseCertificates && !slices.Contains(names, name) {
			return nil, configErrorf("the phase %s needs TLS", name)
		} else if !slices.Contains(names, name) {
			return nil, configErrorf("unknown phase %q: choose from %s", name, strings.Join(names, ", "))
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return !b.measures(name) }), nil
}

// arrange fills in b.phases, and returns the script as it is played. That has
// the barrier, and the phases before the first measured one in its initial state.
// A later phase that is not measured is played at once, if one follows that is.
func (b *Bench) arrange(script *churn.Script) *churn.Script {
	phases := script.Phases
	for len(phases) > 0 && !b.measures(phases[len(phases)-1].Name) {
		phases = phases[:len(phases)-1]
	}
	initial := newState(script.Initial)
	clusters := map[string]*state{"": initial}
	for _, remote := range script.Remotes {
		clusters[remote.ID] = newState(remote.Initial)
	}
	for ; len(phases) > 0 && !b.measures(phases[0].Name); phases = phases[1:] {
		for _, e := range phases[0].Events {
			clusters[e.Cluster].apply(e)
		}
	}
	initial.apply(churn.Event{Object: &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: barrierNamespace}}})
	initial.apply(churn.Event{Object: barrierPod(0)})
	if b.config.APIServer {
		initial.apply(churn.Event{Object: &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kubernetes"}}, Deleted: true})
	}
	played := &churn.Script{Initial: initial.list()}
	for _, remote := range script.Remotes {
		played.Remotes = append(played.Remotes, churn.Remote{ID: remote.ID, Initial: clusters[remote.ID].list()})
	}

	var next plan.Event
	for i, source := range phases {
		p := phase{name: source.Name, first: next, at: make([]time.Duration, len(source.Events))}
		for j, e := range source.Events {
			if p.kinds = append(p.kinds, kinds.KeyOf(e.Object).Kind); b.measures(p.name) {
				p.at[j], p.settle = e.At, source.Settle
			}
		}
		b.phases, next = append(b.phases, p), p.barrier()+1
		played.Phases = append(played.Phases, churn.Phase{Events: append(slices.Clip(source.Events), churn.Event{Object: barrierPod(i + 1)})})
	}
	return played
}

// A state is a cluster's objects, in a stable order, with nil where one was deleted.
type state struct {
	objects []metav1.Object
	index   map[fact.Key]int
}

func newState(objects []metav1.Object) *state {
	s := &state{index: map[fact.Key]int{}}
	for _, obj := range objects {
		s.apply(churn.Event{Object: obj})
	}
	return s
}

// list returns the objects, after which the state must not be used.
func (s *state) list() []metav1.Object {
	return slices.DeleteFunc(s.objects, func(o metav1.Object) bool { return o == nil })
}

func (s *state) apply(e churn.Event) {
	key := kinds.KeyOf(e.Object)
	i, ok := s.index[key]
	if !ok {
		i, s.objects = len(s.objects), append(s.objects, nil)
		s.index[key] = i
	}
	if s.objects[i] = e.Object; e.Deleted {
		s.objects[i] = nil
	}
}

const (
	barrierNamespace = "ambit-bench"
	barrierResource  = "Kubernetes//Pod/" + barrierNamespace + "/barrier"
	// ownService is the Service that a real API server makes for itself.
	ownService = "default/kubernetes.default.svc.cluster.local"
)

// barrierPod returns the n-th version of a pod on no node, which changes after
// each phase. A server that has sent it has read every pod event before it.
func barrierPod(n int) *corev1.Pod {
	pod := markerPod("barrier", 1)
	pod.Labels = map[string]string{"version": strconv.Itoa(n)}
	return pod
}

// markerPod returns a pod of the bench's own. Each has another number, from 1 to 254.
func markerPod(name string, number int) *corev1.Pod {
	ip := "192.0.2." + strconv.Itoa(number)
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: barrierNamespace, Name: name, UID: types.UID(fmt.Sprintf("ba881e80-0000-4000-8000-%012d", number))},
		Spec:       corev1.PodSpec{ServiceAccountName: "default"},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, PodIP: ip, PodIPs: []corev1.PodIP{{IP: ip}},
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		},
	}
}

// mayReorder reports whether a server may pass through states that the phase's
// order does not give. Kubernetes orders the events of one kind only.
func (b *Bench) mayReorder(p *phase) bool {
	if p.name == churn.PhaseJoin {
		return true // each event brings all kinds
	}
	var seen fact.Kind
	for i, kind := range p.kinds {
		if kind == fact.KindEndpointSlice && len(b.plan.Changed[int(p.first)+i]) == 0 {
			continue // it only follows its pods
		}
		if seen != "" && kind != seen {
			return true
		}
		seen = kind
	}
	return false
}
