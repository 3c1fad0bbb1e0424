package clustergen

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

func (c *Cluster) createPod() {
	c.createPodNamed(c.meta(fact.KindPod, "pod-1", "pod-2", "pod-3", "pod-4", "pod-5", "pod-6", "pod-7", "pod-8", "pod-9"))
}

func (c *Cluster) createPodNamed(meta metav1.ObjectMeta) {
	pod := &corev1.Pod{
		ObjectMeta: meta,
		Spec: corev1.PodSpec{
			NodeName:           maybe(c, 95, "node-1", "node-1", "node-1", "node-2", "node-2", "node-2", "node-3", "node-3", "node-gone"),
			ServiceAccountName: pick(c, accounts...),
			HostNetwork:        c.chance(8),
			Hostname:           maybe(c, 5, "host"),
			Containers:         []corev1.Container{{Name: "app", Image: "app", Ports: c.containerPorts(8080)}},
		},
		Status: corev1.PodStatus{Phase: corev1.PodPending},
	}
	if c.chance(20) {
		pod.Spec.InitContainers = []corev1.Container{{
			Name: "helper", Image: "helper", Ports: c.containerPorts(9080),
			RestartPolicy: maybe(c, 60, new(corev1.ContainerRestartPolicyAlways)),
		}}
	}
	c.podLabels(pod)
	c.podOwner(pod)
	if c.chance(70) {
		c.startPod(pod)
	}
	c.create(pod, corev1.SchemeGroupVersion)
}

func (c *Cluster) containerPorts(first int32) (ports []corev1.ContainerPort) {
	for i, name := range some(c, 0, 4, portNames...) {
		protocol := pick(c, corev1.ProtocolTCP, corev1.ProtocolTCP, corev1.ProtocolTCP, corev1.ProtocolUDP)
		ports = append(ports, corev1.ContainerPort{Name: name, ContainerPort: first + int32(i), Protocol: protocol})
	}
	return ports
}

func (c *Cluster) podLabels(pod *corev1.Pod) {
	if c.chance(8) {
		pod.Labels = nil
		return
	}
	c.vary(pod,
		func() { c.workloadLabels(&pod.Labels) },
		func() { c.set(&pod.Labels, "app", 95, apps...) },
		func() { c.waypointLabels(&pod.Labels, 25) },
		func() { c.set(&pod.Labels, fact.LabelDataplaneMode, 35, "ambient", "ambient", "ambient", "none") },
	)
}

func (c *Cluster) podOwner(pod *corev1.Pod) {
	if c.chance(50) {
		return
	}
	owner := pick(c,
		metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: pick(c, "shop-5d4f", "shop5d4f", "shop")},
		metav1.OwnerReference{APIVersion: "v1", Kind: "ReplicationController", Name: "shop-3"},
		metav1.OwnerReference{APIVersion: "batch/v1", Kind: "Job", Name: pick(c, "backup-28391040", "backup-2839")},
		metav1.OwnerReference{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "store"},
	)
	owner.UID, owner.Controller = "owner", new(c.chance(90))
	pod.OwnerReferences, pod.GenerateName = []metav1.OwnerReference{owner}, maybe(c, 90, "pod-")
	c.set(&pod.Labels, "pod-template-hash", 50, "5d4f", "5d4f", "ffff", "")
	c.set(&pod.Labels, "rollouts-pod-template-hash", 30, "5d4f")
	c.set(&pod.Labels, "deploymentconfig", 30, "config", "")
}

// startPod gives a pod its addresses, which another pod may hold too.
func (c *Cluster) startPod(pod *corev1.Pod) {
	if pod.Spec.NodeName == "" {
		return
	}
	v4, v6 := c.workloadIPs()
	ips := pick(c, []string{v4}, []string{v4}, []string{v4}, []string{v4}, []string{v4, v6}, []string{v6, v4}, []string{v6})
	if pod.Spec.HostNetwork {
		ips = []string{pick(c, "192.168.0.1", "192.168.0.2")}
	}
	pod.Status = corev1.PodStatus{Phase: pick(c, corev1.PodRunning, corev1.PodRunning, corev1.PodPending), PodIP: ips[0]}
	for _, ip := range ips {
		pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: ip})
	}
	c.podReadiness(pod)
	c.set(&pod.Annotations, fact.AnnotationRedirection, 65, "enabled")
}

func (c *Cluster) podReadiness(pod *corev1.Pod) {
	status := pick(c, corev1.ConditionTrue, corev1.ConditionTrue, corev1.ConditionFalse)
	pod.Status.Conditions = maybe(c, 95, []corev1.PodCondition{{Type: corev1.PodReady, Status: status}})
}

func (c *Cluster) editPod(pod *corev1.Pod) {
	finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	switch n := c.rand.IntN(100); {
	case finished && n < 50, pod.DeletionTimestamp != nil && n < 50:
		c.remove(pod)
		return
	case finished, n < 10:
		c.createPodNamed(metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name})
		return
	case pod.Status.PodIP == "" && n < 70, n < 14:
		c.startPod(pod)
	case n < 22 && pod.Spec.NodeName != "":
		// The API server keeps a deleted pod only while a node may be running it.
		pod.DeletionTimestamp = new(c.now())
	case n < 28:
		pod.Status.Phase = pick(c, corev1.PodSucceeded, corev1.PodFailed)
	case n < 50:
		c.podReadiness(pod)
	case n < 57:
		c.set(&pod.Annotations, fact.AnnotationRedirection, 75, "enabled", "enabled", "pending")
	case n < 62:
		c.set(&pod.Annotations, "example.org/note", 80, "one", "two", "three")
	default:
		c.podLabels(pod)
	}
	c.put(pod)
}
