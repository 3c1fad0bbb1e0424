// Package kubetest gives a test a real etcd and kube-apiserver. Every method
// fails the test on error, so call them from the test's own goroutine.
package kubetest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"bytes"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/ambit-mesh/ambit/internal/lab/apiserver"
)

// timeout bounds each operation, on a machine that may be overloaded.
const timeout = 5 * time.Minute

// A Cluster is an API server with RBAC on and, at first, no CRDs. The namespaces
// default and istio-system always exist. A start costs
// seconds of CPU, so share one between subtests, through For.
type Cluster struct {
	t      testing.TB
	server *apiserver.Server
	synced *syncer
}

// Start returns a Cluster that lasts until the test ends. If a program is
// missing it skips the test, or fails it when CI is "true".
func Start(t testing.TB) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	c.do(func(ctx context.Context) (err error) {
		c.server, err = apiserver.Start(ctx)
		return err
	})
	t.Cleanup(c.server.Close)
	c.synced = &syncer{server: c.server, applied: map[string]*object{}}
	c.Sync(nil)
	return c
}

// Binary returns the path of a program such as kubectl, and treats its absence as Start does.
func Binary(t testing.TB, name string) string {
	t.Helper()
	path, err := apiserver.Find(name)
	check(t, err)
	return path
}

func check(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, apiserver.ErrNotInstalled) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func (c *Cluster) do(f func(context.Context) error) {
	c.t.Helper()
	// Not the test's context, which has ended by the time that cleanups run.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.t.Context()), timeout)
	defer cancel()
	check(c.t, f(ctx))
}

// For returns the same cluster, reporting failures to a subtest.
func (c *Cluster) For(t testing.TB) *Cluster { return &Cluster{t, c.server, c.synced} }

// Config returns a new copy of an administrator's configuration, without a rate limit.
func (c *Cluster) Config() *rest.Config { return c.server.Config() }

// Kubeconfig returns the path of an administrator's kubeconfig file.
func (c *Cluster) Kubeconfig() string { return c.server.Kubeconfig() }

// KubeconfigFor saves a configuration, such as one from User, and returns its path.
func (c *Cluster) KubeconfigFor(config *rest.Config) string {
	c.t.Helper()
	path := filepath.Join(c.t.TempDir(), "kubeconfig")
	check(c.t, apiserver.WriteKubeconfig(path, config))
	return path
}

// Dynamic returns an administrator's client.
func (c *Cluster) Dynamic() dynamic.Interface { return c.server.Dynamic() }

// InstallCRDs installs the given definitions or, with none, those that ambit reads.
func (c *Cluster) InstallCRDs(crds ...*unstructured.Unstructured) {
	c.t.Helper()
	c.do(func(ctx context.Context) (err error) {
		if len(crds) == 0 {
			if crds, err = apiserver.CRDs(); err != nil {
				return err
			}
		}
		return c.server.InstallCRDs(ctx, crds)
	})
}

// SyncYAML is Sync for a state in YAML documents.
func (c *Cluster) SyncYAML(state string) {
	c.t.Helper()
	objects, err := Parse([]byte(state))
	check(c.t, err)
	c.Sync(objects)
}

// Stop kills the API server. etcd keeps running.
func (c *Cluster) Stop() { c.server.Stop() }

// Resume starts a stopped API server on its old address, and waits until it is ready.
func (c *Cluster) Resume() {
	c.t.Helper()
	c.do(c.server.Resume)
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
