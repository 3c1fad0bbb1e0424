package webhook

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/agent/guard"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// An operation is one step of a JSON patch.
type operation struct {
	Op    string `json:"op"`
	From  string `json:"from,omitempty"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

const initContainers, volumes = "/spec/initContainers", "/spec/volumes"

// prepend adds a first item to a list of some length, which is absent if that is 0.
func prepend[T any](path string, length int, item T) operation {
	if length == 0 {
		return operation{Op: "add", Path: path, Value: []T{item}}
	}
	return operation{Op: "add", Path: path + "/0", Value: item}
}

// guardPatch returns what makes the guard a pod's first init container, or takes it out. The API
// server asks again after other webhooks, which may have put a container before it, or given the
// pod a sidecar, in which case it would wait for ever.
func guardPatch(pod *corev1.Pod, wanted bool, image string) (patch []operation) {
	spec := &pod.Spec
	isGuard := func(c corev1.Container) bool { return c.Name == fact.GuardContainer }
	at := slices.IndexFunc(spec.InitContainers, isGuard)
	path := initContainers + "/" + strconv.Itoa(at)
	switch {
	case !wanted && at >= 0:
		return []operation{{Op: "remove", Path: path}} // its volume does no harm
	case !wanted, at == 0:
		return nil
	case at > 0:
		return []operation{{Op: "move", From: path, Path: initContainers + "/0"}}
	case slices.ContainsFunc(spec.Containers, isGuard), spec.OS != nil && spec.OS.Name == corev1.Windows:
		return nil // the API server would refuse the result
	}
	if !slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == fact.GuardContainer }) {
		patch = append(patch, prepend(volumes, len(spec.Volumes), guardVolume()))
	}
	return append(patch, prepend(initContainers, len(spec.InitContainers), guardContainer(spec, image)))
}

func guardVolume() corev1.Volume {
	field := func(file, path string) corev1.DownwardAPIVolumeFile {
		return corev1.DownwardAPIVolumeFile{Path: file, FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}
	}
	return corev1.Volume{Name: fact.GuardContainer, VolumeSource: corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{
		Items: []corev1.DownwardAPIVolumeFile{
			field(guard.RedirectionFile, "metadata.annotations['"+fact.AnnotationRedirection+"']"),
			field(guard.ModeFile, "metadata.labels['"+fact.LabelDataplaneMode+"']"),
		},
	}}}
}

// guardContainer meets the restricted profile of Pod Security.
func guardContainer(spec *corev1.PodSpec, image string) corev1.Container {
	c := corev1.Container{
		Name: fact.GuardContainer, Image: image, Command: []string{"/usr/local/bin/ambit-guard"},
		VolumeMounts: []corev1.VolumeMount{{Name: fact.GuardContainer, MountPath: guard.Dir, ReadOnly: true}},
		SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
	// Otherwise it has the pod's user or the image's, since OpenShift refuses one of our choosing.
	if s := spec.SecurityContext; s != nil && s.RunAsUser != nil && *s.RunAsUser == 0 {
		c.SecurityContext.RunAsUser = new(int64(65532))
	}
	// An init container counts only where it asks for more than the others. With the resources of
	// one of them, it changes neither the pod's QoS class nor what a quota or a LimitRange makes of it.
	if len(spec.Containers) > 0 {
		first := spec.Containers[0].Resources
		c.Resources = corev1.ResourceRequirements{Requests: basic(first.Requests), Limits: basic(first.Limits)}
	}
	return c
}

// basic leaves out devices and huge pages.
func basic(all corev1.ResourceList) corev1.ResourceList {
	kept := corev1.ResourceList{}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		if quantity, set := all[name]; set {
			kept[name] = quantity
		}
	}
	return kept
}
