package sim

import (
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Pods are the bulk of a cluster, so they share every part that they can, and a
// new version of a pod is a shallow copy of the last. Nothing is changed in place.

const (
	appPort = 8080
	image   = "registry.example.com/shop/server:1.42.0"
)

// The kinds of controller that own pods.
const (
	ReplicaSet  = "ReplicaSet"
	StatefulSet = "StatefulSet"
	Job         = "Job"
)

// Template returns what the pods of one version of an app have in common.
func (f *Factory) Template(namespace, app, controller string) *corev1.Pod {
	labels := map[string]string{LabelApp: app, "version": "v1"}
	owner := metav1.OwnerReference{
		APIVersion: "apps/v1", Kind: controller, Name: app, UID: f.uid(), Controller: new(true), BlockOwnerDeletion: new(true),
	}
	spec := podSpec
	spec.ServiceAccountName, spec.DeprecatedServiceAccount = app, app
	switch hash := f.suffix() + f.suffix(); controller {
	case ReplicaSet:
		labels["pod-template-hash"], owner.Name = hash, app+"-"+hash
	case StatefulSet:
		labels["controller-revision-hash"] = app + "-" + hash
	case Job:
		owner.APIVersion, owner.Name = "batch/v1", app+"-"+hash[:5]
		labels["batch.kubernetes.io/job-name"], spec.RestartPolicy = owner.Name, corev1.RestartPolicyNever
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, GenerateName: owner.Name + "-", Labels: labels, CreationTimestamp: epoch,
			OwnerReferences: []metav1.OwnerReference{owner}, ManagedFields: managedFields,
		},
		Spec:   spec,
		Status: corev1.PodStatus{Phase: corev1.PodPending, QOSClass: corev1.PodQOSBurstable},
	}
}

// RunningPod returns a new pod that is ready and in the ambient mesh.
func (f *Factory) RunningPod(template *corev1.Pod, node *corev1.Node, ip string) *corev1.Pod {
	p := f.pod(template)
	bind(p, node)
	start(p, ip)
	capture(p)
	setReady(p, true)
	return p
}

func (f *Factory) pod(template *corev1.Pod) *corev1.Pod {
	p := *template
	p.Name, p.UID = p.GenerateName+f.suffix(), f.uid()
	return &p
}

// Annotated returns the next version of a pod, with one annotation set.
func Annotated(old *corev1.Pod, key, value string) *corev1.Pod {
	p := *old
	p.Annotations = with(p.Annotations, key, value)
	return &p
}

func with(old map[string]string, key, value string) map[string]string {
	m := make(map[string]string, len(old)+1)
	maps.Copy(m, old)
	m[key] = value
	return m
}

func without(old map[string]string, key string) map[string]string {
	m := maps.Clone(old)
	delete(m, key)
	return m
}

func bind(p *corev1.Pod, node *corev1.Node) {
	p.Spec.NodeName = node.Name
	p.Status.HostIP = node.Status.Addresses[0].Address
	p.Status.Conditions = readyConditions[4:]
}

func start(p *corev1.Pod, ip string) {
	p.Status.Phase, p.Status.StartTime = corev1.PodRunning, &epoch
	p.Status.PodIP, p.Status.PodIPs = ip, []corev1.PodIP{{IP: ip}}
	p.Status.HostIPs = []corev1.HostIP{{IP: p.Status.HostIP}}
	setReady(p, false)
}

// capture marks a pod as the node agent does once it redirects the pod's traffic.
func capture(p *corev1.Pod) {
	if len(p.Annotations) == 0 {
		p.Annotations = captured
	} else {
		p.Annotations = with(p.Annotations, fact.AnnotationRedirection, "enabled")
	}
}

func setReady(p *corev1.Pod, ready bool) {
	p.Status.Conditions, p.Status.ContainerStatuses = unreadyConditions, unreadyContainers
	if ready {
		p.Status.Conditions, p.Status.ContainerStatuses = readyConditions, readyContainers
	}
}

var (
	captured                           = map[string]string{fact.AnnotationRedirection: "enabled"}
	readyConditions, unreadyConditions = conditions(corev1.ConditionTrue), conditions(corev1.ConditionFalse)
	readyContainers, unreadyContainers = containerStatuses(true), containerStatuses(false)
	exitedContainers                   = []corev1.ContainerStatus{{Name: "app", Image: image, State: corev1.ContainerState{
		Terminated: &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: epoch, FinishedAt: epoch},
	}}}
)

func conditions(ready corev1.ConditionStatus) []corev1.PodCondition {
	return []corev1.PodCondition{
		{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionTrue, LastTransitionTime: epoch},
		{Type: corev1.PodInitialized, Status: corev1.ConditionTrue, LastTransitionTime: epoch},
		{Type: corev1.PodReady, Status: ready, LastTransitionTime: epoch},
		{Type: corev1.ContainersReady, Status: ready, LastTransitionTime: epoch},
		{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: epoch},
	}
}

func containerStatuses(ready bool) []corev1.ContainerStatus {
	digest := strings.Repeat("5d41402abc4b2a76", 4)
	return []corev1.ContainerStatus{{
		Name: "app", Ready: ready, Started: new(true), Image: image,
		ImageID: "registry.example.com/shop/server@sha256:" + digest, ContainerID: "containerd://" + digest,
		State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: epoch}},
	}}
}

var podSpec = corev1.PodSpec{
	Containers: []corev1.Container{{
		Name: "app", Image: image, ImagePullPolicy: corev1.PullIfNotPresent,
		Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: appPort, Protocol: corev1.ProtocolTCP}},
		Env: []corev1.EnvVar{
			{Name: "LOG_LEVEL", Value: "info"},
			{Name: "JAVA_TOOL_OPTIONS", Value: "-XX:MaxRAMPercentage=75 -XX:+ExitOnOutOfMemoryError -Dfile.encoding=UTF-8"},
			{Name: "CACHE_URL", Value: "redis://cache.storage.svc.cluster.local:6379/0"},
			{Name: "QUEUE_BROKERS", Value: "queue-0.queue.storage.svc:9092,queue-1.queue.storage.svc:9092"},
			{Name: "DATABASE_URL", Value: "postgres://db.storage.svc.cluster.local:5432/shop"},
			{Name: "OTEL_ENDPOINT", Value: "http://collector.telemetry.svc.cluster.local:4317"},
		},
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("128Mi"),
		}},
		ReadinessProbe: &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{
				HTTPGet: &corev1.HTTPGetAction{Path: "/ready", Port: intstr.FromInt32(appPort), Scheme: corev1.URISchemeHTTP},
			},
			TimeoutSeconds: 1, PeriodSeconds: 10, SuccessThreshold: 1, FailureThreshold: 3,
		},
		VolumeMounts: []corev1.VolumeMount{
			{Name: "config", ReadOnly: true, MountPath: "/etc/app"},
			{Name: "kube-api-access", ReadOnly: true, MountPath: "/var/run/secrets/kubernetes.io/serviceaccount"},
		},
		TerminationMessagePath:   corev1.TerminationMessagePathDefault,
		TerminationMessagePolicy: corev1.TerminationMessageReadFile,
	}},
	Volumes: []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{
		LocalObjectReference: corev1.LocalObjectReference{Name: "app-config"}, DefaultMode: new(int32(0o644)),
	}}}, {Name: "kube-api-access", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
		DefaultMode: new(int32(0o644)),
		Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(3607))}},
			{ConfigMap: &corev1.ConfigMapProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"},
				Items:                []corev1.KeyToPath{{Key: "ca.crt", Path: "ca.crt"}},
			}},
		},
	}}}},
	Tolerations: []corev1.Toleration{
		{Key: corev1.TaintNodeNotReady, Operator: "Exists", Effect: "NoExecute", TolerationSeconds: new(int64(300))},
		{Key: corev1.TaintNodeUnreachable, Operator: "Exists", Effect: "NoExecute", TolerationSeconds: new(int64(300))},
	},
	RestartPolicy: corev1.RestartPolicyAlways, DNSPolicy: corev1.DNSClusterFirst, SchedulerName: corev1.DefaultSchedulerName,
	TerminationGracePeriodSeconds: new(int64(30)), EnableServiceLinks: new(true), SecurityContext: &corev1.PodSecurityContext{},
}

var managedFields = []metav1.ManagedFieldsEntry{
	managed("kube-controller-manager", "", `{"f:metadata":{"f:generateName":{},"f:labels":{".":{},"f:app":{},
		"f:pod-template-hash":{},"f:version":{}},"f:ownerReferences":{}},"f:spec":{"f:containers":{"k:{\"name\":\"app\"}":{
		".":{},"f:env":{".":{},"k:{\"name\":\"LOG_LEVEL\"}":{".":{},"f:name":{},"f:value":{}},
		"k:{\"name\":\"CACHE_URL\"}":{".":{},"f:name":{},"f:value":{}},
		"k:{\"name\":\"DATABASE_URL\"}":{".":{},"f:name":{},"f:value":{}}},"f:image":{},
		"f:imagePullPolicy":{},"f:name":{},"f:ports":{".":{},"k:{\"containerPort\":8080,\"protocol\":\"TCP\"}":{".":{},
		"f:containerPort":{},"f:name":{},"f:protocol":{}}},"f:readinessProbe":{".":{},"f:httpGet":{".":{},"f:path":{},
		"f:port":{}}},"f:resources":{".":{},"f:requests":{".":{},"f:cpu":{},"f:memory":{}}},"f:terminationMessagePath":{},
		"f:terminationMessagePolicy":{},"f:volumeMounts":{}}},"f:dnsPolicy":{},"f:enableServiceLinks":{},
		"f:restartPolicy":{},"f:schedulerName":{},"f:securityContext":{},"f:serviceAccountName":{},
		"f:terminationGracePeriodSeconds":{},"f:volumes":{}}}`),
	managed("kubelet", "status", `{"f:status":{"f:conditions":{
		"k:{\"type\":\"ContainersReady\"}":{".":{},"f:lastProbeTime":{},"f:lastTransitionTime":{},"f:status":{},"f:type":{}},
		"k:{\"type\":\"Initialized\"}":{".":{},"f:lastProbeTime":{},"f:lastTransitionTime":{},"f:status":{},"f:type":{}},
		"k:{\"type\":\"Ready\"}":{".":{},"f:lastProbeTime":{},"f:lastTransitionTime":{},"f:status":{},"f:type":{}}},
		"f:containerStatuses":{},"f:hostIP":{},"f:hostIPs":{},"f:phase":{},"f:podIP":{},"f:podIPs":{},"f:startTime":{}}}`),
}

func managed(manager, subresource, fields string) metav1.ManagedFieldsEntry {
	return metav1.ManagedFieldsEntry{
		Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "v1", Time: &epoch, Subresource: subresource,
		FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(strings.Join(strings.Fields(fields), "")),
	}
}
