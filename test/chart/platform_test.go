package chart_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// render returns the chart's text with the agent on, and the pods of the server and the agent.
func render(t *testing.T, args ...string) (text string, server, agent corev1.PodTemplateSpec) {
	t.Helper()
	text, err := offlineHelm(t, append([]string{"template", chart, "--set", "agent.enabled=true"}, args...)...)
	if err != nil {
		t.Fatal(err)
	}
	for _, document := range regexp.MustCompile(`(?m)^---$`).Split(text, -1) {
		var object appsv1.DaemonSet
		if yaml.Unmarshal([]byte(document), &object) == nil && object.Kind == "DaemonSet" {
			agent = object.Spec.Template
		} else if object.Kind == "Deployment" {
			server = object.Spec.Template
		}
	}
	return text, server, agent
}

func TestPlatforms(t *testing.T) {
	const conf, bin, netns, k3s = "/etc/cni/net.d", "/opt/cni/bin", "/var/run/netns", "/var/lib/rancher/k3s/agent/etc/cni/net.d"
	const quota, network, scc = "kind: ResourceQuota", "kind: NetworkAttachmentDefinition", "securitycontextconstraints"
	openshift := []string{network, "--cni-network=ambit-cni", scc, "spc_t"}
	for args, want := range map[string]struct {
		conf, bin, netns string
		extras           []string
	}{
		"":                                {conf, bin, netns, nil},
		"--set platform=eks":              {conf, bin, netns, nil},
		"--set platform=gke":              {conf, "/home/kubernetes/bin", netns, []string{quota}},
		"--kube-version v1.33.4-gke.1000": {conf, "/home/kubernetes/bin", netns, []string{quota}},
		"--set platform=k3s":              {k3s, "/var/lib/rancher/k3s/data/cni", netns, nil},
		"--set platform=k3d":              {k3s, "/bin", netns, nil},
		"--set platform=microk8s":         {"/var/snap/microk8s/current/args/cni-network", "/var/snap/microk8s/current/opt/cni/bin", netns, nil},
		"--set platform=minikube":         {conf, bin, "/var/run/docker/netns", nil},
		"--set platform=openshift":        {"/etc/cni/multus/net.d", "/var/lib/cni/bin", netns, openshift},

		"--set platform=gke,agent.cniBinDir=/opt/cni/bin,agent.resourceQuota=false": {conf, bin, netns, nil},
		"--set agent.cniNetnsDir=/run/containerd/netns,agent.chained=false":         {conf, bin, "/run/containerd/netns", openshift[:2]},
	} {
		text, server, agent := render(t, strings.Fields(args)...)
		container := agent.Spec.Containers[0]
		mounted := map[string]string{}
		for _, mount := range container.VolumeMounts {
			if volume := agent.Spec.Volumes[slices.IndexFunc(agent.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]; volume.HostPath != nil {
				mounted[mount.MountPath] = volume.HostPath.Path
			}
		}
		for _, dir := range []string{want.conf, want.bin, want.netns} {
			if mounted["/host"+dir] != dir {
				t.Errorf("%q: %s is not among the mounts %v", args, dir, mounted)
			}
		}
		if !slices.Contains(container.Args, "--cni-conf-dir=/host"+want.conf) || !slices.Contains(container.Args, "--cni-bin-dir=/host"+want.bin) {
			t.Errorf("%q: the agent is given %v", args, container.Args)
		}
		for _, extra := range append([]string{quota}, openshift...) {
			if got := strings.Contains(text, extra); got != slices.Contains(want.extras, extra) {
				t.Errorf("%q: has %q: %v", args, extra, got)
			}
		}
		if user := server.Spec.SecurityContext.RunAsUser; (user == nil) != slices.Contains(want.extras, scc) {
			t.Errorf("%q: the server's user is %v", args, user)
		}
	}
}

func TestPodsAskToBeScraped(t *testing.T) {
	_, server, agent := render(t, "--set", "agent.healthPort=15099")
	for port, pod := range map[string]corev1.PodTemplateSpec{"15014": server, "15099": agent} {
		if pod.Annotations["prometheus.io/scrape"] != "true" || pod.Annotations["prometheus.io/port"] != port {
			t.Errorf("got %v, want a scrape of port %s", pod.Annotations, port)
		}
	}
	if _, server, _ = render(t, "--set-string", `server.podAnnotations.prometheus\.io/scrape=false`); server.Annotations["prometheus.io/scrape"] != "false" {
		t.Errorf("podAnnotations lost to %v", server.Annotations)
	}
}
