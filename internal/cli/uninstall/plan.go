package uninstall

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
)

const imageAnnotation = "ambit-mesh.io/image"

// A plan is what the install says about its nodes. It is read before anything is deleted.
type plan struct {
	// images are ambit's, with the most wanted first.
	images          []string
	confDir, binDir string
}

func (u *uninstaller) planCleanup(ctx context.Context, in *install) (plan, error) {
	p := plan{confDir: "/etc/cni/net.d", binDir: "/opt/cni/bin"}
	// The images are run as root on every node. Anyone can label a workload, but only an
	// administrator can have made the ClusterRole.
	trusted := slices.ContainsFunc(in.objects, func(o object) bool { return o.kind == clusterRoles })
	for _, o := range in.objects {
		if !trusted || o.Namespace != in.namespace || o.kind != daemonSets && o.kind != replicaSets {
			continue
		}
		// The ReplicaSets have the images of earlier versions, which may be the ones that work.
		workload, err := kubeapi.GetIfAny[struct {
			Spec struct{ Template corev1.PodTemplateSpec }
		}](ctx, u.api, o.path())
		if err != nil {
			return p, fmt.Errorf("read %s: %w", o, err)
		} else if workload == nil {
			continue
		}
		pod := workload.Spec.Template.Spec
		if image := pod.Containers[0].Image; !slices.Contains(p.images, image) {
			p.images = append(p.images, image)
		}
		for _, v := range pod.Volumes {
			if dir := map[string]*string{"cni-conf": &p.confDir, "cni-bin": &p.binDir}[v.Name]; dir != nil && v.HostPath != nil {
				*dir = v.HostPath.Path
			}
		}
	}
	// A ClusterRole outlives "helm uninstall" and the namespace.
	for _, o := range in.objects {
		if image := o.Annotations[imageAnnotation]; o.kind == clusterRoles && image != "" && !slices.Contains(p.images, image) {
			p.images = append(p.images, image)
		}
	}
	if u.image != "" {
		p.images = []string{u.image}
	}
	p.confDir, p.binDir = cmp.Or(u.confDir, p.confDir), cmp.Or(u.binDir, p.binDir)
	return p, nil
}

// warnOfDependents names what will wait for ambit once it is gone, and is not ambit's to change.
func (u *uninstaller) warnOfDependents(ctx context.Context, in *install, nodes []corev1.Node) {
	const taint = "cni.istio.io/not-ready"
	for _, node := range nodes {
		if slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == taint }) {
			u.say("unless istio-cni runs there, remove the startup taint: kubectl taint node %s %s-", node.Name, taint)
		}
	}
	proxies, err := listAll[appsv1.DaemonSet](ctx, u.api, "/apis/apps/v1/daemonsets", url.Values{"labelSelector": {"app.kubernetes.io/name=ztunnel"}})
	if err != nil {
		u.say("cannot tell whether a ztunnel uses ambit: %v", err)
	}
	for _, set := range proxies {
		for _, env := range set.Spec.Template.Spec.Containers[0].Env {
			if slices.ContainsFunc(in.objects, func(o object) bool {
				return o.kind == services && strings.Contains(env.Value, o.Name+"."+o.Namespace+".svc")
			}) {
				u.say("the DaemonSet %s/%s has %s=%s: give it istiod's address, or uninstall it too", set.Namespace, set.Name, env.Name, env.Value)
			}
		}
	}
}
