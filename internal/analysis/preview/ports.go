package preview

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

type servicePort struct {
	service fact.Key
	port    uint32
}

// strayPorts has each port of a Service that leads to pods, with the target ports that some of those do not declare.
type strayPorts map[servicePort][]uint32

func newStrayPorts(m *declared.Mesh, paths *reach.Mesh) strayPorts {
	found := strayPorts{}
	for _, s := range paths.Services {
		for _, e := range s.Endpoints {
			if s.Key.Kind != fact.KindService || e.Group.Kind != fact.KindPod || e.Group.Cluster != "" {
				continue
			}
			ports := declaredPorts(m, e.Group.Pods[0].Pod)
			for _, p := range s.Ports {
				key := servicePort{s.Key, p.Number}
				strays := found[key]
				if target := s.TargetPort(e, p.Number); target != 0 && !slices.Contains(ports, target) && !slices.Contains(strays, target) {
					strays = append(strays, target)
				}
				found[key] = strays
			}
		}
	}
	return found
}

// declaredPorts knows only the named ones of a pod that no manifest defines.
func declaredPorts(m *declared.Mesh, pod *fact.Pod) (ports []uint32) {
	for _, p := range pod.Ports {
		ports = append(ports, p.Number)
	}
	var spec corev1.PodSpec
	if d := m.Document(m.Owner(fact.Key{Kind: fact.KindPod, Namespace: pod.Namespace, Name: pod.Name})); d == nil {
		return ports
	} else if written, ok := d.Object.(*corev1.Pod); ok {
		spec = written.Spec
	} else if d.Workload != nil {
		spec = d.Workload.Template.Spec
	}
	for _, c := range slices.Concat(spec.Containers, spec.InitContainers) {
		for _, p := range c.Ports {
			ports = append(ports, uint32(p.ContainerPort))
		}
	}
	return ports
}

// since returns a sentence for each port that led to pods before, and has a new stray target.
func (after strayPorts) since(before strayPorts) (sentences []string) {
	for key, targets := range after {
		for _, target := range targets {
			if was, served := before[key]; served && !slices.Contains(was, target) {
				sentences = append(sentences, fmt.Sprintf("%s: port %d would lead to port %d, which no container is known to declare. Whether anything listens there is not judged.",
					key.service, key.port, target))
			}
		}
	}
	return sentences
}
