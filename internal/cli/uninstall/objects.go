package uninstall

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

const (
	chartLabels = "app.kubernetes.io/name=ambit,app.kubernetes.io/managed-by=Helm,app.kubernetes.io/component in (server,agent,monitoring)"
	leaseLabel  = "ambit-mesh.io/balance-group"
	rbacGroup   = "rbac.authorization.k8s.io"
	// maxHelmRecord bounds a release's record, once it is decompressed.
	maxHelmRecord = 64 << 20
)

// A kind is written RESOURCE.VERSION.GROUP.
type kind string

const (
	daemonSets          kind = "daemonsets.v1.apps"
	replicaSets         kind = "replicasets.v1.apps"
	pods                kind = "pods.v1."
	services            kind = "services.v1."
	clusterRoles        kind = "clusterroles.v1." + rbacGroup
	clusterRoleBindings kind = "clusterrolebindings.v1." + rbacGroup
	networks            kind = "network-attachment-definitions.v1.k8s.cni.cncf.io"
)

// chartKinds has all that the chart and its controllers make, with each owner before what it owns.
var chartKinds = []kind{
	"mutatingwebhookconfigurations.v1.admissionregistration.k8s.io", "validatingwebhookconfigurations.v1.admissionregistration.k8s.io",
	"horizontalpodautoscalers.v2.autoscaling", daemonSets, "controllerrevisions.v1.apps", "deployments.v1.apps", replicaSets, pods,
	"poddisruptionbudgets.v1.policy", services, "configmaps.v1.", "resourcequotas.v1.", networks,
	"podmonitors.v1.monitoring.coreos.com", "prometheusrules.v1.monitoring.coreos.com",
	"serviceaccounts.v1.", "rolebindings.v1." + rbacGroup, "roles.v1." + rbacGroup, clusterRoleBindings, clusterRoles,
	"validatingadmissionpolicybindings.v1.admissionregistration.k8s.io", "validatingadmissionpolicies.v1.admissionregistration.k8s.io",
}

func (k kind) resource() schema.GroupVersionResource {
	resource, _ := schema.ParseResourceArg(string(k))
	return *resource
}

type object struct {
	kind kind
	metav1.ObjectMeta
}

func (o object) String() string {
	return o.kind.resource().Resource + " " + strings.TrimPrefix(o.Namespace+"/"+o.Name, "/")
}

// path is for the kinds that have a namespace.
func (o object) path() string {
	r := o.kind.resource()
	if r.Group == "" {
		return kubeapi.Core(o.Namespace, r.Resource) + "/" + o.Name
	}
	return "/apis/" + r.GroupVersion().String() + "/namespaces/" + o.Namespace + "/" + r.Resource + "/" + o.Name
}

func (o object) runsAgents() bool {
	return (o.kind == daemonSets || o.kind == pods) && o.Labels["app.kubernetes.io/component"] == "agent"
}

func names(objects []object) []string {
	all := make([]string, len(objects))
	for i, o := range objects {
		all[i] = o.String()
	}
	return all
}

// A release is one install of the chart.
type release struct{ namespace, name string }

// release has no namespace if the object does not show it.
func (o object) release() release {
	r := release{o.Annotations["meta.helm.sh/release-namespace"], o.Labels["app.kubernetes.io/instance"]}
	if parts := strings.Split(o.Name, "."); len(parts) > 1 { // one that is outside the release's namespace
		r.namespace = cmp.Or(r.namespace, parts[1])
	} else if o.kind != networks {
		r.namespace = cmp.Or(r.namespace, o.Namespace)
	}
	return r
}

// matches takes an empty field for any.
func (r release) matches(other release) bool {
	same := func(a, b string) bool { return a == "" || b == "" || a == b }
	return same(r.namespace, other.namespace) && same(r.name, other.name)
}

// An install is what the command is to remove. Its release is as the flags have it, if no object is left.
type install struct {
	release
	objects                  []object
	others, othersHaveAgents bool
}

func (u *uninstaller) find(ctx context.Context) (*install, error) {
	all, err := u.list(ctx, chartKinds, chartLabels)
	if err != nil {
		return nil, err
	}
	in := &install{release: release{u.namespace, u.release}}
	chosen := map[string]release{}
	for _, o := range all {
		if r := o.release(); !in.matches(r) {
			in.others, in.othersHaveAgents = true, in.othersHaveAgents || o.kind == daemonSets
		} else if r.namespace != "" {
			chosen[fmt.Sprintf("-n %s --release %s", r.namespace, r.name)] = r
		}
	}
	switch {
	case len(chosen) > 1:
		return nil, cmdutil.Usagef("the cluster has several installs; choose one with %s", strings.Join(slices.Sorted(maps.Keys(chosen)), ", or "))
	case len(chosen) == 0 && in.others:
		return nil, cmdutil.Usagef("the cluster has ambit, but not with that --namespace and --release")
	}
	for _, r := range chosen {
		in.release = r
	}
	in.objects, err = u.objectsOf(ctx, in)
	return in, err
}

// objectsOf lists what is left of an install.
func (u *uninstaller) objectsOf(ctx context.Context, in *install) ([]object, error) {
	objects, err := u.list(ctx, chartKinds, chartLabels)
	if err != nil {
		return nil, err
	}
	objects = slices.DeleteFunc(objects, func(o object) bool { return !in.matches(o.release()) })
	// Beside another install, a Lease goes only with the ClusterRole that owns it.
	if !in.others {
		leases, err := u.list(ctx, []kind{"leases.v1.coordination.k8s.io"}, leaseLabel)
		if objects = append(objects, leases...); err != nil {
			return nil, err
		}
	}
	records, err := u.list(ctx, []kind{"secrets.v1."}, "owner=helm,name="+cmp.Or(in.name, "ambit"))
	for _, o := range records {
		if !in.matches(release{namespace: o.Namespace}) {
			continue
		}
		// The record of a chart that has ambit's within it is not ours to delete.
		if chart, err := u.chartOf(ctx, o); err != nil {
			return nil, fmt.Errorf("read Helm's record %s: %w", o, err)
		} else if chart == "ambit" {
			objects = append(objects, o)
		}
	}
	return objects, err
}

func (u *uninstaller) chartOf(ctx context.Context, record object) (string, error) {
	secret, err := kubeapi.GetIfAny[corev1.Secret](ctx, u.api, record.path())
	if secret == nil {
		return "", err
	}
	text, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(secret.Data["release"])))
	if err != nil {
		return "", err
	}
	var decoded struct {
		Chart struct{ Metadata struct{ Name string } }
	}
	err = json.NewDecoder(io.LimitReader(text, maxHelmRecord)).Decode(&decoded)
	return decoded.Chart.Metadata.Name, err
}

// list looks in every namespace, and passes over the kinds that the cluster lacks.
func (u *uninstaller) list(ctx context.Context, kinds []kind, selector string) (objects []object, err error) {
	for _, k := range kinds {
		found, err := u.meta.Resource(k.resource()).List(ctx, metav1.ListOptions{LabelSelector: selector})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("list %s: %w", k.resource().Resource, err)
		}
		for _, item := range found.Items {
			objects = append(objects, object{k, item.ObjectMeta})
		}
	}
	return objects, nil
}

// remove deletes what list returns until that is nothing, and returns what outlasts the
// timeout. It does not wait for a pod whose node is down.
func (u *uninstaller) remove(ctx context.Context, nodes []corev1.Node, list func() ([]object, error)) (left []object, err error) {
	_, err = u.await(ctx, func() (done bool, err error) {
		if left, err = list(); err != nil {
			return false, err
		}
		done = true
		for _, o := range left {
			if o.DeletionTimestamp == nil {
				deleteErr := u.meta.Resource(o.kind.resource()).Namespace(o.Namespace).Delete(ctx, o.Name, metav1.DeleteOptions{})
				if deleteErr != nil && !apierrors.IsNotFound(deleteErr) {
					err = errors.Join(err, fmt.Errorf("delete %s: %w", o, deleteErr))
				}
			}
			done = done && o.DeletionTimestamp != nil && o.kind == pods && u.nodeIsDown(ctx, o, nodes)
		}
		return done || apierrors.IsForbidden(err), err
	})
	return left, err
}

func (u *uninstaller) nodeIsDown(ctx context.Context, o object, nodes []corev1.Node) bool {
	if !slices.ContainsFunc(nodes, isDown) {
		return false
	}
	pod, err := kubeapi.Get[corev1.Pod](ctx, u.api, o.path())
	return err == nil && slices.ContainsFunc(nodes, func(n corev1.Node) bool { return n.Name == pod.Spec.NodeName && isDown(n) })
}

// listAll reads whole objects, in pages that fit a response.
func listAll[T any](ctx context.Context, api *kubeapi.Client, path string, query url.Values) (all []T, err error) {
	for query.Set("limit", "100"); ; {
		page, err := kubeapi.Get[struct {
			Metadata metav1.ListMeta
			Items    []T
		}](ctx, api, path+"?"+query.Encode())
		if err != nil {
			return nil, err
		}
		if all = append(all, page.Items...); page.Metadata.Continue == "" {
			return all, nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}
