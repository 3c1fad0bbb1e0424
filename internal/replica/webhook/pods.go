package webhook

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// namespaceWait is how long a review waits for a namespace that the watch has yet to deliver,
// as when one kubectl apply creates both it and a pod.
const namespaceWait = 500 * time.Millisecond

func (w *Webhook) admitPod(ctx context.Context, req *admissionv1.AdmissionRequest, a *answer) error {
	pod, err := podOf(req)
	if pod == nil || err != nil {
		return err
	}
	summary := fact.NewPod(pod)
	if summary == nil {
		return nil
	}
	var namespace *fact.Namespace
	if w.parts.Ready() {
		namespace = w.namespace(ctx, req.Namespace)
	}
	if namespace == nil {
		a.note(Unready)
		return nil
	}
	facts := []fact.Change{{Key: fact.Key{Kind: fact.KindNamespace, Name: req.Namespace}, Fact: namespace}}
	for _, key := range []fact.Key{w.parts.Watcher.Reader().MeshKey(), {Kind: fact.KindRuntimeClass, Name: summary.RuntimeClass}} {
		if f := w.parts.Watcher.Fact(key); f != nil {
			facts = append(facts, fact.Change{Key: key, Fact: f})
		}
	}
	verdict := pushgen.TryPod(w.parts.Pushgen, facts, *summary)
	for i := range verdict.Findings {
		verdict.Findings[i].Object = fact.Key{Kind: fact.Kind(req.Kind.Kind), Namespace: pod.Namespace, Name: pod.Name}.String()
	}
	a.warn(verdict.Findings)
	a.AuditAnnotations = map[string]string{"mode": strings.ToLower(verdict.Enrollment.GetMode().String()), "reason": verdict.Enrollment.GetReason()}

	if req.Kind.Kind != "Pod" || w.parts.GuardImage == "" || namespace.Labels.Get(fact.LabelGuard) != "true" {
		return nil
	}
	if patch := guardPatch(pod, verdict.Guard, w.parts.GuardImage); len(patch) > 0 {
		if a.Patch, err = json.Marshal(patch); err != nil {
			return err
		}
		if a.PatchType = new(admissionv1.PatchTypeJSONPatch); verdict.Guard {
			a.note(Guarded)
		}
	}
	return nil
}

func (w *Webhook) namespace(ctx context.Context, name string) *fact.Namespace {
	for start := time.Now(); ; {
		ns, known := w.parts.Watcher.Fact(fact.Key{Kind: fact.KindNamespace, Name: name}).(*fact.Namespace)
		if known || time.Since(start) > namespaceWait || !pause.For(ctx, 5*time.Millisecond) {
			return ns
		}
	}
}

// A workload is any object with a pod template.
type workload struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Template    *corev1.PodTemplateSpec `json:"template"`
		JobTemplate *workload               `json:"jobTemplate"`
	} `json:"spec"`
}

// podOf returns the pod that is being created, or one of a workload's template. It is nil if there is neither.
func podOf(req *admissionv1.AdmissionRequest) (*corev1.Pod, error) {
	var pod *corev1.Pod
	var err error
	if req.Kind.Kind != "Pod" {
		var w workload
		err = json.Unmarshal(req.Object.Raw, &w)
		if template := cmp.Or(w.Spec.JobTemplate, &w).Spec.Template; template != nil && w.DeletionTimestamp == nil {
			pod = &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
			pod.Name, pod.GenerateName = w.Name, w.GenerateName
		}
	} else if req.Operation == admissionv1.Create {
		err = json.Unmarshal(req.Object.Raw, &pod)
	}
	if err != nil {
		return nil, fmt.Errorf("the object is not a %.100s: %.300w", req.Kind.Kind, err)
	} else if pod != nil {
		pod.Namespace, pod.Name, pod.Status = req.Namespace, cmp.Or(pod.Name, pod.GenerateName), corev1.PodStatus{}
	}
	return pod, nil
}
