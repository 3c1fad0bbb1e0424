package declared

import (
	"fmt"
	"strings"

	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// annotationIdle marks the pods of a workload that is scaled to zero. They are kept, so that its name and
// the selectors of its policies still find it. With the space, no real pod can have it.
const annotationIdle = "no replicas"

// Idle reports whether a pod only stands for a workload that has no replicas.
func Idle(p *fact.Pod) bool { return p.Annotations.Has(annotationIdle) }

// Scaler returns the object of the manifests that sets a workload's replicas, such as a HorizontalPodAutoscaler, or nil.
func (m *Mesh) Scaler(workload fact.Key) *watcher.Document {
	if d := m.scalers[[2]string{workload.Namespace, workload.Name}]; d != nil {
		return d
	}
	return m.scalers[[2]string{"", workload.Name}] // it states no namespace
}

// stopIdle stops the pods of the workloads that have "replicas: 0", if the question is what would run.
func (b *builder) stopIdle(documents []*watcher.Document) {
	idle := map[fact.Key]bool{}
	for _, d := range documents {
		if !b.Manifests.Applied || d.Workload == nil || d.Workload.Replicas != 0 {
			continue
		}
		if scaler := b.Scaler(d.Key); scaler != nil {
			b.Assumed = append(b.Assumed, fmt.Sprintf("%s has 0 replicas, and is taken to be scaled up by its %s.", d.Key, scaler.Key.Kind))
		} else {
			idle[d.Key] = true
		}
	}
	for key, owner := range b.owners {
		// Workloads that share a workload name have each other's running pods.
		if running, ok := b.facts[key].(*fact.Pod); ok && idle[owner] && strings.HasPrefix(key.Name, owner.Name) {
			pod := *running
			pod.Ready, pod.PodTemplate = false, new(*running.PodTemplate)
			pod.Annotations = pod.Annotations.With(fact.NewLabels(map[string]string{annotationIdle: "true"}))
			b.set(key, &pod)
		}
	}
}
