package istioinstall

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Options say which istiod to match.
type Options struct {
	// SystemNamespace is where istiod is looked for.
	SystemNamespace string
	// Search looks in every namespace if that one has no istiod.
	Search bool
	// Revision is empty for the only one or, of several, the one that ztunnel uses.
	Revision string
}

// A reader fills in one Report.
type reader struct {
	Report
	api     *kubeapi.Client
	secrets metadata.Getter
	// failure is the first error of a request, other than a refusal. It voids the report.
	failure error
}

// Read describes the cluster's Istio. It fails if the cluster cannot be reached,
// or if it cannot tell which istiod is meant.
func Read(ctx context.Context, config *rest.Config, opts Options) (*Report, error) {
	api, err := kubeapi.New(config)
	if err != nil {
		return nil, err
	}
	defer api.Close()
	objects, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	r := &reader{Report: Report{Findings: []fact.Finding{}}, api: api, secrets: objects.Resource(corev1.SchemeGroupVersion.WithResource("secrets"))}
	err = r.read(ctx, opts)
	if r.failure != nil {
		return nil, fmt.Errorf("could not read the cluster: %w", r.failure)
	}
	return &r.Report, err
}

func (r *reader) read(ctx context.Context, opts Options) error {
	istiods, err := r.findIstiods(ctx, opts)
	if err != nil {
		return err
	}
	system := opts.SystemNamespace
	if len(istiods) > 0 {
		system = istiods[0].namespace
	}
	ztunnels, sawZtunnels := r.findDaemonSets(ctx, system, "app.kubernetes.io/name=ztunnel", "istio-proxy")
	cnis, sawCNIs := r.findDaemonSets(ctx, system, "k8s-app=istio-cni-node", "install-cni")
	istiod, err := r.choose(istiods, ztunnels, opts.Revision)
	if err != nil {
		return err
	}
	r.Values.Mesh.SystemNamespace = system
	if istiod != nil || len(ztunnels)+len(cnis) > 0 {
		r.Istio = &Istio{}
		if istiod == nil {
			r.report(codeIncomplete, "istiod", "No istiod runs in "+system+", so its revision, cluster ID and domain were not read.",
				"Name its namespace with --system-namespace. If it runs outside the cluster or is gone, set the values under mesh yourself.")
		} else {
			r.readIstiod(istiod)
		}
		ztunnels = r.readZtunnels(istiod, ztunnels, sawZtunnels)
		r.readMesh(ctx)
		r.readCA(ctx, istiod, ztunnels)
		r.readCNI(cnis, sawCNIs)
	}
	r.readPlatform(ctx, istiod)
	return nil
}

func (r *reader) report(code, object, effect, fix string) {
	r.Findings = append(r.Findings, fact.Finding{Code: code, Object: object, Effect: effect, Fix: fix})
}

// answered reports whether a request said what is there, if anything. A refusal
// becomes a finding that gives its consequence.
func (r *reader) answered(err error, object, consequence string) bool {
	switch {
	case err == nil || apierrors.IsNotFound(err):
		return true
	case apierrors.IsForbidden(err):
		r.report(codeUnreadable, object, fmt.Sprintf("%s: %v.", consequence, err), "Run this as a user who may read it, or check those values yourself.")
	default:
		r.failure = cmp.Or(r.failure, err)
	}
	return false
}

// configMap returns nil for one that is absent or was not read.
func (r *reader) configMap(ctx context.Context, namespace, name, consequence string) (_ *corev1.ConfigMap, answered bool) {
	c, err := kubeapi.Get[corev1.ConfigMap](ctx, r.api, kubeapi.Core(namespace, "configmaps")+"/"+url.PathEscape(name))
	return c, r.answered(err, "ConfigMap "+namespace+"/"+name, consequence)
}

// appsPath is that of a list in the group apps, in every namespace for "".
func appsPath(namespace, resource, selector string) string {
	if namespace != "" {
		resource = "namespaces/" + namespace + "/" + resource
	}
	return "/apis/apps/v1/" + resource + "?labelSelector=" + url.QueryEscape(selector)
}

// findIstiods returns the istiods of one namespace. The system namespace comes first,
// so that a Deployment which a tenant has labelled as istiod cannot stand in for the real one.
func (r *reader) findIstiods(ctx context.Context, opts Options) (found []*program, _ error) {
	list, err := kubeapi.Get[appsv1.DeploymentList](ctx, r.api, appsPath(opts.SystemNamespace, "deployments", "app=istiod"))
	if opts.Search && err == nil && len(list.Items) == 0 {
		list, err = kubeapi.Get[appsv1.DeploymentList](ctx, r.api, appsPath("", "deployments", "app=istiod"))
	}
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("cannot look for istiod; give --system-namespace a namespace whose Deployments you may list: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("could not read the cluster: %w", err)
	}
	var namespaces []string
	for _, d := range list.Items {
		found = append(found, r.newProgram(ctx, "Deployment", d.ObjectMeta, d.Spec.Template.Spec, "discovery"))
		namespaces = append(namespaces, d.Namespace)
	}
	if namespaces = slices.Compact(namespaces); len(namespaces) > 1 {
		return nil, fmt.Errorf("istiod runs in several namespaces (%s): choose one with --system-namespace", strings.Join(namespaces, ", "))
	}
	return found, nil
}

// findDaemonSets looks in every namespace or, if it may not, in the system namespace.
func (r *reader) findDaemonSets(ctx context.Context, system, selector, container string) (found []*program, everywhere bool) {
	list, err := kubeapi.Get[appsv1.DaemonSetList](ctx, r.api, appsPath("", "daemonsets", selector))
	consequence := "Any outside " + system + " were not read"
	if everywhere = err == nil; apierrors.IsForbidden(err) {
		if list, _ = kubeapi.Get[appsv1.DaemonSetList](ctx, r.api, appsPath(system, "daemonsets", selector)); list == nil {
			consequence = "They were not read, so the values lack their settings"
		}
	}
	if r.answered(err, "DaemonSets labelled "+selector, consequence); list == nil {
		return nil, false
	}
	for _, d := range list.Items {
		found = append(found, r.newProgram(ctx, "DaemonSet", d.ObjectMeta, d.Spec.Template.Spec, container))
	}
	return found, everywhere
}

// choose returns the istiod to match, or nil if there is none, and reports the others.
func (r *reader) choose(istiods, ztunnels []*program, revision string) (*program, error) {
	var names []string
	for _, istiod := range istiods {
		names = append(names, istiod.revision())
	}
	installed := cmp.Or(strings.Join(names, ", "), "none")
	chosen := slices.DeleteFunc(slices.Clone(istiods), func(istiod *program) bool {
		if revision != "" {
			return istiod.revision() != revision
		}
		return len(istiods) > 1 && !slices.ContainsFunc(ztunnels, func(z *program) bool {
			return slices.Contains(istiod.nodeAccounts(), z.account()) && (istiod.isAt(z.env["XDS_ADDRESS"]) || istiod.isAt(z.env["CA_ADDRESS"]))
		})
	})
	switch {
	case len(chosen) == 0 && revision != "":
		return nil, fmt.Errorf("no istiod has the revision %q; installed: %s", revision, installed)
	case len(istiods) == 0:
		return nil, nil
	case len(chosen) != 1:
		return nil, fmt.Errorf("several revisions of istiod are installed (%s), and ztunnel does not use exactly one: choose with --revision", installed)
	}
	for _, other := range istiods {
		if other != chosen[0] {
			r.report(codeRevision, other.object,
				fmt.Sprintf("It is the revision %s. These values make ambit act as %s alone, so it skips the objects that are labelled for %[1]s.", other.revision(), chosen[0].revision()),
				fmt.Sprintf("Finish the upgrade first, or keep the proxies of %s on istiod. For its values, give --revision %[1]s.", other.revision()))
		}
	}
	return chosen[0], nil
}
