package apiserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"

	"golang.org/x/sync/errgroup"

	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// CRDResource is where CustomResourceDefinitions live.
var CRDResource = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

// crdFile says which file of which Go module defines a custom kind.
func crdFile(k *kinds.Kind) (module, file string) {
	if k.IsIstio() {
		return "istio.io/api", "kubernetes/customresourcedefinitions.gen.yaml"
	}
	return "sigs.k8s.io/gateway-api", "config/crd/standard/" + k.Group + "_" + k.Resource + ".yaml"
}

// CRDs returns the definitions of the custom kinds that ambit reads, from the Go module cache.
func CRDs() (crds []*unstructured.Unstructured, err error) {
	dirs := map[string]string{}
	for _, k := range kinds.All {
		if !k.IsCRD() {
			continue
		}
		module, file := crdFile(k)
		if dirs[module] == "" {
			out, err := exec.Command("go", "mod", "download", "-json", module).Output()
			var found struct{ Dir string }
			if err = errors.Join(err, json.Unmarshal(out, &found)); err != nil {
				return nil, fmt.Errorf("find the Go module %s, which needs Go and ambit's source as the working directory: %w: %s", module, err, out)
			}
			dirs[module] = found.Dir
		}
		text, err := os.ReadFile(filepath.Join(dirs[module], file))
		if err != nil {
			return nil, err
		}
		// Parsing only the wanted document saves most of the time.
		crd, docs := &unstructured.Unstructured{}, bytes.Split(text, []byte("\n---\n"))
		i := slices.IndexFunc(docs, func(doc []byte) bool { return bytes.Contains(doc, []byte("\n  name: "+k.String()+"\n")) })
		if i < 0 {
			return nil, fmt.Errorf("%s does not define %s", file, k)
		} else if err := yaml.Unmarshal(docs[i], &crd.Object); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		crds = append(crds, crd)
	}
	return crds, nil
}

// InstallCRDs creates the definitions that do not exist yet, and waits until all are served.
func (s *Server) InstallCRDs(ctx context.Context, crds []*unstructured.Unstructured) error {
	return Each(crds, func(crd *unstructured.Unstructured) error {
		_, err := s.dynamic.Resource(CRDResource).Create(ctx, crd, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("create %s: %w", crd.GetName(), err)
		}
		group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
		kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
		versions, _, _ := unstructured.NestedSlice(crd.Object, "spec", "versions")
		for _, v := range versions {
			version, _ := v.(map[string]any)
			if version["served"] != true {
				continue
			}
			gvk := schema.GroupVersionKind{Group: group, Version: fmt.Sprint(version["name"]), Kind: kind}
			err := retry(ctx, func(error) bool { return true }, func() error {
				_, err := s.discover(ctx, gvk)
				return err
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// retry repeats f, for at most a minute, while its error is transient.
func retry(ctx context.Context, transient func(error) bool, f func() error) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(25 * time.Millisecond) {
		if err := f(); err == nil || !transient(err) || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

// A Resource is how the API serves a kind.
type Resource struct {
	schema.GroupVersionResource
	Namespaced, hasStatus bool
}

func (s *Server) discover(ctx context.Context, gvk schema.GroupVersionKind) (Resource, error) {
	root := "/apis"
	if gvk.Group == "" {
		root = "/api"
	}
	var list metav1.APIResourceList
	body, err := s.rest.Get().AbsPath(root, gvk.Group, gvk.Version).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, &list)
	}
	if err != nil {
		return Resource{}, fmt.Errorf("discover %s: %w", gvk, err)
	}
	for _, r := range list.APIResources {
		if r.Kind == gvk.Kind && !strings.Contains(r.Name, "/") {
			hasStatus := slices.ContainsFunc(list.APIResources, func(sub metav1.APIResource) bool { return sub.Name == r.Name+"/status" })
			found := Resource{gvk.GroupVersion().WithResource(r.Name), r.Namespaced, hasStatus}
			s.resources.Store(gvk, found)
			return found, nil
		}
	}
	return Resource{}, fmt.Errorf("the API server does not serve %s", gvk)
}

// Resource asks discovery, once for each kind.
func (s *Server) Resource(ctx context.Context, gvk schema.GroupVersionKind) (Resource, error) {
	if r, ok := s.resources.Load(gvk); ok {
		return r.(Resource), nil
	}
	return s.discover(ctx, gvk)
}

// Each calls f for every item, several at a time.
func Each[T any](items []T, f func(T) error) error {
	var group errgroup.Group
	group.SetLimit(32)
	for _, item := range items {
		group.Go(func() error { return f(item) })
	}
	return group.Wait()
}
