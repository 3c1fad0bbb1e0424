package check

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

const pageSize = 500

// listedResources are those whose text tells more than their facts, or that a server does not read. Each has its versions, best first.
func listedResources() map[schema.GroupResource][]string {
	v1 := []string{"v1"}
	all := map[schema.GroupResource][]string{
		{Resource: "serviceaccounts"}:             v1,
		{Group: "apps", Resource: "deployments"}:  v1,
		{Group: "apps", Resource: "statefulsets"}: v1,
		{Group: "apps", Resource: "daemonsets"}:   v1,
		{Group: "batch", Resource: "cronjobs"}:    v1,
	}
	for _, k := range kinds.All {
		if resource := (schema.GroupResource{Group: k.Group, Resource: k.Resource}); k.IsCRD() {
			all[resource] = k.CRDVersions
		} else if k.Name == fact.KindNamespace || k.Name == fact.KindService {
			all[resource] = v1
		}
	}
	return all
}

// listObjects returns a file for each page of those, and the resources that the user may not list.
func listObjects(ctx context.Context, config *rest.Config) (files []watcher.File, refused []string, err error) {
	config = rest.CopyConfig(config)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{} // it asks for one page at a time
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, nil, err
	}
	for resource, versions := range listedResources() {
		for opts := (metav1.ListOptions{Limit: pageSize}); len(versions) > 0; {
			page, err := kubeapi.Retry(ctx, func() (*unstructured.UnstructuredList, error) {
				return client.Resource(resource.WithVersion(versions[0])).List(ctx, opts)
			})
			switch {
			case apierrors.IsNotFound(err):
				versions = versions[1:]
			case apierrors.IsForbidden(err):
				refused, versions = append(refused, resource.Resource), nil
			case err != nil:
				return nil, nil, err
			default:
				if files, opts.Continue = append(files, fileOf(page.Items)), page.GetContinue(); opts.Continue == "" {
					versions = nil
				}
			}
		}
	}
	slices.Sort(refused)
	return files, refused, nil
}

func fileOf(items []unstructured.Unstructured) (f watcher.File) {
	for _, item := range items {
		for _, bulk := range [][]string{{"status"}, {"metadata", "managedFields"}, {"metadata", "annotations", corev1.LastAppliedConfigAnnotation}} {
			unstructured.RemoveNestedField(item.Object, bulk...)
		}
		text, _ := json.Marshal(item.Object) // it has just been decoded
		f.Text = append(f.Text, text...)
	}
	return f
}
