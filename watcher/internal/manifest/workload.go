package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	sigsjson "sigs.k8s.io/json"
)

// A Workload is a Deployment, or any other object that has a template for pods.
type Workload struct {
	// Template has only the fields that bear on the mesh.
	Template corev1.PodTemplateSpec
	// TemplatePath is where that is in the object, such as "spec.template".
	TemplatePath string
	Replicas     int32
}

// templatePaths are where Kubernetes' kinds, and those that follow their habits, have their template.
var templatePaths = [][]string{
	{"spec", "template"},
	{"spec", "jobTemplate", "spec", "template"},        // CronJob
	{"spec", "jobTargetRef", "template"},               // KEDA's ScaledJob
	{"spec", "leaderWorkerTemplate", "workerTemplate"}, // LeaderWorkerSet
}

// The rest of a workload is the API server's to judge, so these decode no more than is needed.
type (
	slimMeta struct {
		Labels          map[string]string       `json:"labels"`
		Annotations     map[string]string       `json:"annotations"`
		OwnerReferences []metav1.OwnerReference `json:"ownerReferences"`
	}
	slimUser struct {
		RunAsUser *int64 `json:"runAsUser"`
	}
	slimContainer struct {
		Name            string                         `json:"name"`
		Image           string                         `json:"image"`
		Args            []json.RawMessage              `json:"args"`
		Ports           []corev1.ContainerPort         `json:"ports"`
		RestartPolicy   *corev1.ContainerRestartPolicy `json:"restartPolicy"`
		SecurityContext slimUser                       `json:"securityContext"`
	}
	slimTemplate struct {
		Metadata slimMeta `json:"metadata"`
		Spec     struct {
			ServiceAccountName string          `json:"serviceAccountName"`
			ServiceAccount     string          `json:"serviceAccount"`
			RuntimeClassName   *string         `json:"runtimeClassName"`
			HostNetwork        bool            `json:"hostNetwork"`
			SecurityContext    slimUser        `json:"securityContext"`
			Containers         []slimContainer `json:"containers"`
			InitContainers     []slimContainer `json:"initContainers"`
		} `json:"spec"`
	}
)

// readWorkload returns nil for an object that has no template for pods.
func readWorkload(n *yaml.Node, data []byte) (*Workload, *metav1.ObjectMeta, error) {
	i := slices.IndexFunc(templatePaths, func(path []string) bool {
		containers := lookup(n, append(slices.Clip(path), "spec", "containers")...)
		return containers != nil && containers.Kind == yaml.SequenceNode
	})
	if i < 0 {
		return nil, nil, nil
	}
	var meta slimMeta
	var t slimTemplate
	if err := cmp.Or(decodeAt(n, data, []string{"metadata"}, &meta), decodeAt(n, data, templatePaths[i], &t)); err != nil {
		return nil, nil, err
	}
	w := &Workload{TemplatePath: strings.Join(templatePaths[i], "."), Replicas: 1, Template: corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: t.Metadata.Labels, Annotations: t.Metadata.Annotations},
		Spec: corev1.PodSpec{
			ServiceAccountName: cmp.Or(t.Spec.ServiceAccountName, t.Spec.ServiceAccount),
			RuntimeClassName:   t.Spec.RuntimeClassName,
			HostNetwork:        t.Spec.HostNetwork,
			SecurityContext:    &corev1.PodSecurityContext{RunAsUser: t.Spec.SecurityContext.RunAsUser},
			Containers:         containers(t.Spec.Containers),
			InitContainers:     containers(t.Spec.InitContainers),
		},
	}}
	if replicas := lookup(n, "spec", "replicas"); replicas != nil {
		_ = replicas.Decode(&w.Replicas) // no finding depends on it
	}
	return w, &metav1.ObjectMeta{Labels: meta.Labels, Annotations: meta.Annotations, OwnerReferences: meta.OwnerReferences}, nil
}

func containers(slim []slimContainer) (all []corev1.Container) {
	for _, s := range slim {
		c := corev1.Container{
			Name: s.Name, Image: s.Image, Ports: s.Ports, RestartPolicy: s.RestartPolicy,
			SecurityContext: &corev1.SecurityContext{RunAsUser: s.SecurityContext.RunAsUser},
		}
		for _, arg := range s.Args[:min(len(s.Args), 2)] { // they give a proxy's role
			c.Args = append(c.Args, strings.Trim(string(arg), `"`))
		}
		all = append(all, c)
	}
	return all
}

// decodeAt decodes the field at a path, which the tree n shows to exist.
func decodeAt(n *yaml.Node, data []byte, path []string, into any) error {
	for _, key := range path {
		var fields map[string]json.RawMessage
		_ = json.Unmarshal(data, &fields) // a failure leaves no data
		data = fields[key]
	}
	err := sigsjson.UnmarshalCaseSensitivePreserveInts(data, into)
	if err == nil {
		return nil
	}
	cause := fmt.Sprintf("%s is invalid: %.200v", strings.Join(path, "."), err)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		path = append(slices.Clip(path), strings.Split(wrong.Field, ".")...)
		want := cmp.Or(jsonTypes[wrong.Type.Kind()], "a number")
		if cause = fmt.Sprintf("%.200s has a value that must be %s", strings.Join(path, "."), want); want == "a string" {
			cause += "; write it in quotes"
		}
	}
	for lookup(n, path...) == nil {
		path = path[:len(path)-1]
	}
	return errorAt(lookup(n, path...).Line, "%s %.253s: %s", typeOf(n).kind, textAt(n, "metadata", "name"), cause)
}
