package uninstall

import (
	"context"
	"errors"
	"fmt"
	"path"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// The helpers are the pods that visit the nodes, and their namespace and rights.
const (
	helperLabel   = "ambit-mesh.io/uninstall"
	helperAccount = "cleanup"
)

var helperKinds = []kind{clusterRoleBindings, clusterRoles, "namespaces.v1."}

// createHelpers returns a new namespace, whose account may take the annotation off pods.
func (u *uninstaller) createHelpers(ctx context.Context) (string, error) {
	namespace, err := kubeapi.Create(ctx, u.api, "/api/v1/namespaces", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		GenerateName: "ambit-uninstall-",
		Labels:       map[string]string{helperLabel: "", "pod-security.kubernetes.io/enforce": "privileged"},
	}})
	if err != nil {
		return "", fmt.Errorf("create a namespace for the pods that clean up: %w", err)
	}
	const rbac = "/apis/" + rbacGroup + "/v1/"
	meta := metav1.ObjectMeta{Name: namespace.Name, Labels: map[string]string{helperLabel: ""}}
	_, accountErr := kubeapi.Create(ctx, u.api, kubeapi.Core(namespace.Name, "serviceaccounts"), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: helperAccount}})
	_, roleErr := kubeapi.Create(ctx, u.api, rbac+"clusterroles", &rbacv1.ClusterRole{
		ObjectMeta: meta,
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods/status"}, Verbs: []string{"patch"}}},
	})
	_, bindingErr := kubeapi.Create(ctx, u.api, rbac+"clusterrolebindings", &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacGroup, Kind: "ClusterRole", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace.Name, Name: helperAccount}},
	})
	if err := errors.Join(accountErr, roleErr, bindingErr); err != nil {
		return "", fmt.Errorf("give the pods that clean up their rights: %w", err)
	}
	return namespace.Name, nil
}

func helperPod(name, node, image string, command []string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: name + "-", Labels: map[string]string{fact.LabelDataplaneMode: "none", "sidecar.istio.io/inject": "false"}},
		Spec: corev1.PodSpec{
			NodeName: node, ServiceAccountName: helperAccount, RestartPolicy: corev1.RestartPolicyNever,
			Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Containers: []corev1.Container{{
				Name: name, Image: image, ImagePullPolicy: corev1.PullIfNotPresent, Command: command,
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			}},
		},
	}
}

// checkPod gets a network and runs nothing: its program does not exist.
func checkPod(node, image string) *corev1.Pod {
	pod := helperPod("check", node, image, []string{"/proc/no-such-program"})
	pod.Spec.AutomountServiceAccountToken = new(false)
	return pod
}

// cleanupPod is in the node's network, so no plugin holds it back.
func cleanupPod(node, image string, command []string, p plan) *corev1.Pod {
	pod := helperPod("cleanup", node, image, command)
	pod.Spec.HostNetwork = true
	c := &pod.Spec.Containers[0]
	c.Args = []string{
		"--node=" + node, "--host-root=/host", "--proc=/host/proc", "--state-dir=" + path.Dir(onNode), "--socket=/host-run/ambit/cni.sock",
		"--cni-conf-dir=" + path.Join("/host", p.confDir), "--cni-bin-dir=" + path.Join("/host", p.binDir),
		"--log-level=error",
	}
	// The image's own settings must not lead it to another cluster.
	c.Env = []corev1.EnvVar{{Name: "KUBECONFIG"}, {Name: "HOME", Value: "/proc"}, {Name: "NO_PROXY", Value: "*"}}
	// These are the agent's rights, so a cluster that admitted the agent admits this pod.
	c.SecurityContext = &corev1.SecurityContext{
		RunAsUser: new(int64(0)), RunAsGroup: new(int64(0)),
		Capabilities:    &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: []corev1.Capability{"NET_ADMIN", "SYS_ADMIN", "SYS_PTRACE", "DAC_OVERRIDE"}},
		AppArmorProfile: &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeUnconfined},
		SELinuxOptions:  &corev1.SELinuxOptions{Type: "spc_t"},
	}
	// /var/run is often an absolute link, which leads out of /host.
	for _, m := range [][3]string{{"root", "/", "/host"}, {"run", "/var/run", "/host-run"}, {"netns", "/var/run/netns", "/host/var/run/netns"}} {
		source := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: m[1], Type: new(corev1.HostPathDirectoryOrCreate)}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: m[0], VolumeSource: source})
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: m[0], MountPath: m[2]})
	}
	return pod
}
