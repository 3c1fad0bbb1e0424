package apiserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// CRDResource is where CustomResourceDefinitions live.
var CRDResource = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

// crdFiles says which file of which Go module defines each CRD that ambit reads.
var crdFiles = []struct {
	module, file string
	names        []string
}{
	{"istio.io/api", "kubernetes/customresourcedefinitions.gen.yaml", []string{
		"authorizationpolicies.security.istio.io", "peerauthentications.security.istio.io",
		"serviceentries.networking.istio.io", "workloadentries.networking.istio.io",
	}},
	{"sigs.k8s.io/gateway-api", "config/crd/standard/gateway.networking.k8s.io_gateways.yaml", []string{"gateways.gateway.networking.k8s.io"}},
	{"sigs.k8s.io/gateway-api", "config/crd/standard/gateway.networking.k8s.io_gatewayclasses.yaml", []string{"gatewayclasses.gateway.networking.k8s.io"}},
}

var loadCRDs = sync.OnceValues(func() ([]*unstructured.Unstructured, error) {
	var crds []*unstructured.Unstructured
	for _, source := range crdFiles {
		out, err := exec.Command("go", "mod", "download", "-json", source.module).Output()
		var module struct{ Dir string }
		if err = errors.Join(err, json.Unmarshal(out, &module)); err != nil {
			return nil, fmt.Errorf("find the Go module %s, which needs Go and ambit's source as the working directory: %w: %s", source.module, err, out)
		}
		text, err := os.ReadFile(filepath.Join(module.Dir, source.file))
		if err != nil {
			return nil, err
		}
		for doc := range bytes.SplitSeq(text, []byte("\n---\n")) {
			// Parsing only the wanted documents saves most of the time.
			if slices.ContainsFunc(source.names, func(name string) bool { return bytes.Contains(doc, []byte("\n  name: "+name+"\n")) }) {
				objects, err := Parse(doc)
				if err != nil {
					return nil, fmt.Errorf("%s: %w", source.file, err)
				}
				crds = append(crds, objects...)
			}
		}
	}
	return crds, nil
})

// CRDs returns copies of the six Istio and Gateway API definitions that ambit
// reads, from the Go module cache.
func CRDs() ([]*unstructured.Unstructured, error) {
	loaded, err := loadCRDs()
	crds := make([]*unstructured.Unstructured, len(loaded))
	for i, crd := range loaded {
		crds[i] = crd.DeepCopy()
	}
	return crds, err
}

// InstallCRDs creates the definitions that do not exist yet, and waits until all are served.
func (s *Server) InstallCRDs(ctx context.Context, crds []*unstructured.Unstructured) error {
	return each(crds, func(crd *unstructured.Unstructured) error {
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

// retry repeats f, for at most a minute, while it fails in a way that passes.
func retry(ctx context.Context, passes func(error) bool, f func() error) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(25 * time.Millisecond) {
		if err := f(); err == nil || !passes(err) || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

// A resource is how the API serves a kind.
type resource struct {
	schema.GroupVersionResource
	namespaced, hasStatus bool
}

func (s *Server) resourceOf(ctx context.Context, gvk schema.GroupVersionKind) (resource, error) {
	if r, ok := s.resources.Load(gvk); ok {
		return r.(resource), nil
	}
	return s.discover(ctx, gvk)
}

func (s *Server) discover(ctx context.Context, gvk schema.GroupVersionKind) (resource, error) {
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
		return resource{}, fmt.Errorf("discover %s: %w", gvk, err)
	}
	for _, r := range list.APIResources {
		if r.Kind == gvk.Kind && !strings.Contains(r.Name, "/") {
			hasStatus := slices.ContainsFunc(list.APIResources, func(sub metav1.APIResource) bool { return sub.Name == r.Name+"/status" })
			found := resource{gvk.GroupVersion().WithResource(r.Name), r.Namespaced, hasStatus}
			s.resources.Store(gvk, found)
			return found, nil
		}
	}
	return resource{}, fmt.Errorf("the API server does not serve %s", gvk)
}

// Parse reads YAML or JSON documents, and skips empty ones.
func Parse(text []byte) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096)
	for n := 1; ; n++ {
		var obj *unstructured.Unstructured
		switch err := decoder.Decode(&obj); {
		case errors.Is(err, io.EOF):
			return objects, nil
		case err != nil:
			return nil, fmt.Errorf("document %d: %w", n, err)
		case obj != nil:
			objects = append(objects, obj)
		}
	}
}
