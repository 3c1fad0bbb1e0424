package declared

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// Node is the node of every pod that is made here.
const Node = "unscheduled"

// maxOrdinals bounds the pods of a StatefulSet, which differ in their labels. Any other workload makes one.
const maxOrdinals = 16

// LabelInjection is the label by which a namespace asks for sidecars of the default revision.
const LabelInjection = "istio-injection"

// addedLabels are those that a running pod has from its controller, and not from its template.
var addedLabels = []string{
	appsv1.DefaultDeploymentUniqueLabelKey, appsv1.ControllerRevisionHashLabelKey, appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel,
	"pod-template-generation", "rollouts-pod-template-hash", "job-name", "batch.kubernetes.io/job-name", fact.LabelNetwork,
}

// OwnLabels returns the labels of a pod without those that its controller adds.
func OwnLabels(labels fact.Labels) fact.Labels {
	own := maps.Collect(labels.All())
	for _, key := range addedLabels {
		delete(own, key)
	}
	return fact.NewLabels(own)
}

func isRunning(p *fact.Pod) bool { return p.Node != "" || len(p.IPs) > 0 || p.BadIP != "" }

// runWorkload makes the pods of a workload or, if it has some, rolls its template out to them.
func (b *builder) runWorkload(d *watcher.Document) {
	w := d.Workload
	if w == nil || d.Whole && d.Key.Kind != "Deployment" && d.Key.Kind != "StatefulSet" && metav1.GetControllerOfNoCopy(d.Object) != nil {
		return // its owner stands for it
	}
	name := d.Key.Name
	if given, ok := w.Template.Labels[fact.LabelWorkloadName]; ok {
		name = given
	}
	pods := b.running[[2]string{d.Key.Namespace, name}]
	for _, key := range pods {
		if b.owners[key] = d.Key; !d.Whole {
			pod := *b.facts[key].(*fact.Pod)
			added := pod.Labels.Only(addedLabels...)
			pod.PodTemplate = b.template(d.Key.Namespace, name, &w.Template, added, pod.PodTemplate)
			b.set(key, &pod)
		}
	}
	switch {
	case len(pods) > 0:
	case d.Key.Kind == "StatefulSet":
		for i := range min(max(int(w.Replicas), 1), maxOrdinals) {
			pod := d.Key.Name + "-" + strconv.Itoa(i)
			added := fact.NewLabels(map[string]string{appsv1.StatefulSetPodNameLabel: pod, appsv1.PodIndexLabel: strconv.Itoa(i)})
			b.addPod(d.Key, pod, b.template(d.Key.Namespace, name, &w.Template, added, nil))
		}
	case d.Key.Kind == "Job":
		added := fact.NewLabels(map[string]string{"job-name": d.Key.Name, "batch.kubernetes.io/job-name": d.Key.Name})
		b.addPod(d.Key, d.Key.Name, b.template(d.Key.Namespace, name, &w.Template, added, nil))
	default:
		b.addPod(d.Key, d.Key.Name, b.template(d.Key.Namespace, name, &w.Template, fact.Labels{}, nil))
	}
}

// startPod runs a Pod that has been written, and has no status.
func (b *builder) startPod(d *watcher.Document) {
	written, isPod := d.Object.(*corev1.Pod)
	if f, ok := b.facts[d.Key].(*fact.Pod); ok && isPod && len(f.IPs) == 0 && f.BadIP == "" && written.Status.Phase == "" && !d.Whole {
		pod := *f
		pod.Node, pod.IPs, pod.Ready = cmp.Or(f.Node, Node), b.address(d.Key.String()), true
		pod.PodTemplate = b.template(f.Namespace, f.WorkloadName, &corev1.PodTemplateSpec{ObjectMeta: written.ObjectMeta, Spec: written.Spec}, fact.Labels{}, nil)
		b.set(d.Key, &pod)
	}
}

func (b *builder) addPod(owner fact.Key, name string, t *fact.PodTemplate) {
	key := fact.Key{Kind: fact.KindPod, Namespace: owner.Namespace, Name: name}
	for b.facts[key] != nil {
		key.Name += "-" + strings.ToLower(string(owner.Kind))
	}
	pod := &fact.Pod{
		Name: key.Name, UID: fmt.Sprintf("declared/%s/%s", key.Namespace, key.Name), Node: Node, IPs: b.address(key.String()), Ready: true, PodTemplate: t,
	}
	b.set(key, pod)
	b.owners[key] = owner
	b.noteGatewayPod(pod)
}

// template returns what a pod has once the injector and the node agent have seen it. was is
// that of the running pod which it replaces, or nil.
func (b *builder) template(namespace, workload string, spec *corev1.PodTemplateSpec, added fact.Labels, was *fact.PodTemplate) *fact.PodTemplate {
	written := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: workload, Labels: spec.Labels, Annotations: spec.Annotations}, Spec: *spec.Spec.DeepCopy()}
	kinds.Named(fact.KindPod).Default(written)
	t := *fact.NewPod(written).PodTemplate // other pods may share the original
	t.WorkloadName, t.Labels = workload, t.Labels.With(added)
	if was != nil && t.ServiceAccount == "" && was.ServiceAccount == "default" {
		t.ServiceAccount = was.ServiceAccount
	}
	if b.guessNamespace(namespace); b.WouldInject(&t) {
		b.inject(&t, was)
	}
	labels := b.NamespaceLabels(namespace)
	in := enroll.Input{Pod: &fact.Pod{PodTemplate: &t}, NamespaceLabels: labels, Discovered: b.Config.Discovers(labels)}
	if class, ok := b.facts[fact.Key{Kind: fact.KindRuntimeClass, Name: t.RuntimeClass}].(*fact.RuntimeClass); ok {
		in.RuntimeHandler = class.Handler
	}
	if b.opts.Enrollment.Decide(in).GetMode() == ambitv1.Enrollment_AMBIENT {
		t.Annotations = t.Annotations.With(fact.NewLabels(map[string]string{fact.AnnotationRedirection: "enabled"}))
		t.Guarded = t.Guarded || labels.Get(fact.LabelGuard) == "true"
	}
	return &t
}

// uninjected are the namespaces that the injector passes over.
var uninjected = []string{"kube-system", "kube-public", "kube-node-lease", "local-path-storage"}

// Injects reports whether a namespace's labels ask for sidecars.
func Injects(labels fact.Labels) bool {
	injection, set := labels.Lookup(LabelInjection)
	return injection == "enabled" || !set && labels.Has(fact.LabelRevision)
}

// WouldInject reports whether Istio's injector would take a pod.
func (m *Mesh) WouldInject(t *fact.PodTemplate) bool {
	asks, labelled := t.Labels.Lookup(fact.SidecarInject)
	if !labelled {
		asks = t.Annotations.Get(fact.SidecarInject)
	}
	namespace := m.NamespaceLabels(t.Namespace)
	switch injection, set := namespace.Lookup(LabelInjection); {
	case t.HostNetwork || t.Injected || asks == "false" || slices.Contains(uninjected, t.Namespace):
		return false
	case set:
		return injection == "enabled"
	case namespace.Has(fact.LabelRevision) || t.Labels.Has(fact.LabelRevision):
		return true
	default:
		// The annotation works only in a namespace with a label, which one that is not defined may have.
		return asks == "true" && (labelled || !m.Defines(t.Namespace)) || m.injectsAll
	}
}

// inject gives a pod its proxy. A gateway that is injected has its container already.
func (b *builder) inject(t, was *fact.PodTemplate) {
	const canonicalName, canonicalRevision, tlsMode = "service.istio.io/canonical-name", "service.istio.io/canonical-revision", "security.istio.io/tlsMode"
	if t.Injected = true; was != nil && was.Injected {
		t.Proxy, t.HasIstioInit = was.Proxy, was.HasIstioInit
		t.Labels, t.Annotations = was.Labels.Only(canonicalName, canonicalRevision, tlsMode).With(t.Labels), was.Annotations.With(t.Annotations)
		return
	}
	if t.Proxy == nil {
		t.Proxy = &fact.Proxy{Role: "sidecar"}
	}
	added := map[string]string{canonicalName: t.WorkloadName, canonicalRevision: "latest", tlsMode: "istio"}
	for to, from := range map[string][]string{canonicalName: {"app", "app.kubernetes.io/name"}, canonicalRevision: {"version", "app.kubernetes.io/version"}} {
		for _, key := range from {
			if value, ok := t.Labels.Lookup(key); ok {
				added[to] = value
			}
		}
	}
	maps.Insert(added, t.Labels.All())
	t.Labels = fact.NewLabels(added)
}
