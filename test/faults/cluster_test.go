// Package faults_test runs replicas on a real API server that fails in many ways,
// and checks that no client is ever taken back to an older state.
package faults_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/watcher"
)

const (
	policies = "authorizationpolicies"
	pods     = "pods"
	services = "services"
	node     = "node-1"
)

// An object is a policy, a pod or a Service of the namespace default.
type object struct{ kind, name string }

// A generation numbers one write of an object, and shows in what is served for it.
type generation int

const (
	absent generation = 0
	// present is any generation, for a client that cannot tell which.
	present generation = -1
)

// A cluster is an API server, and the history of what has been written to it.
type cluster struct {
	*kubetest.Cluster
	t *testing.T

	mu      sync.Mutex
	history map[object][]generation // each begins with absent
	latest  generation
	backup  map[object]generation
}

// start returns a cluster with one pod, which brings its namespace's policies to the node.
func start(t *testing.T, shared *kubetest.Cluster) *cluster {
	c := &cluster{Cluster: shared.For(t), t: t, history: map[object][]generation{}}
	c.write(object{pods, "anchor"})
	t.Cleanup(func() {
		for o := range c.state() {
			c.remove(o)
		}
	})
	return c
}

func (c *cluster) record(o object, e generation) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.history[o] == nil {
		c.history[o] = []generation{absent}
	}
	if h := c.history[o]; h[len(h)-1] != e {
		c.history[o] = append(h, e)
	}
}

// state returns the objects that exist.
func (c *cluster) state() map[object]generation {
	c.mu.Lock()
	defer c.mu.Unlock()
	state := map[object]generation{}
	for o, h := range c.history {
		if e := h[len(h)-1]; e != absent {
			state[o] = e
		}
	}
	return state
}

func (o object) resource() schema.GroupVersionResource {
	if o.kind == policies {
		return schema.GroupVersionResource{Group: "security.istio.io", Version: "v1", Resource: policies}
	}
	return schema.GroupVersionResource{Version: "v1", Resource: o.kind}
}

// manifest gives a policy whose name begins with "allow" that action, and any other DENY.
func (o object) manifest(e generation) string {
	switch o.kind {
	case policies:
		action := "DENY"
		if strings.HasPrefix(o.name, "allow") {
			action = "ALLOW"
		}
		return fmt.Sprintf(`{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: %s},
			spec: {action: %s, rules: [{to: [{operation: {ports: ["%d"]}}]}]}}`, o.name, action, e)
	case pods:
		return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {version: "%d", istio.io/dataplane-mode: ambient}},
			spec: {nodeName: %s, containers: [{name: app, image: app}]}}`, o.name, e, node)
	default:
		return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {clusterIP: None, ports: [{name: tcp, port: %d}]}}`, o.name, e)
	}
}

// write creates or changes an object. Like remove, it outlasts an API server that is recovering.
func (c *cluster) write(o object) {
	c.t.Helper()
	c.latest++
	c.record(o, c.latest)
	xdstest.Eventually(c.t, func() error {
		_, err := c.Dynamic().Resource(o.resource()).Namespace("default").Patch(context.Background(), o.name,
			types.ApplyPatchType, []byte(o.manifest(c.latest)), metav1.PatchOptions{FieldManager: "test"})
		return err
	})
}

func (c *cluster) remove(o object) {
	c.t.Helper()
	c.record(o, absent)
	xdstest.Eventually(c.t, func() error {
		err := c.Dynamic().Resource(o.resource()).Namespace("default").Delete(context.Background(), o.name, *metav1.NewDeleteOptions(0))
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}

func (c *cluster) save() {
	c.Backup()
	c.backup = c.state()
}

// restore counts as a write of each object: clients are to follow it.
func (c *cluster) restore() {
	for _, o := range slices.Collect(maps.Keys(c.history)) {
		c.record(o, c.backup[o])
	}
	c.Restore()
}

// A testReplica reads the cluster through a relay, as a user of its own.
type testReplica struct {
	servetest.Replica
	relay *kubetest.Relay

	cluster *cluster
	name    string
	config  replica.Config
	options watcher.Options
}

func (c *cluster) replica(name string, config replica.Config, options watcher.Options) *testReplica {
	c.t.Helper()
	options.Log = slog.New(slog.DiscardHandler)
	if os.Getenv("LOG") != "" {
		options.Log = slog.New(slog.NewTextHandler(c.t.Output(), nil)).With("replica", name)
	}
	r := &testReplica{cluster: c, name: name, config: config, options: options}
	r.relay = kubetest.NewRelay(c.t, c.User(name, rules("")...))
	r.config.Cluster, r.config.Log = r.relay.Config(), options.Log
	r.launch()
	r.config.XDSAddr = r.XDSAddr()
	xdstest.Eventually(c.t, r.Server.Ready)
	return r
}

func (r *testReplica) launch() {
	w, err := watcher.NewKubernetes(r.relay.Config(), r.options)
	if err != nil {
		r.cluster.t.Fatal(err)
	}
	r.Replica = servetest.Launch(r.cluster.t, w, r.config)
}

// forbid takes away the right to read one kind, or with "" gives all back.
func (r *testReplica) forbid(kind string) { r.cluster.User(r.name, rules(kind)...) }

func rules(forbidden string) []rbacv1.PolicyRule {
	return append(kubetest.ReadRules(forbidden),
		rbacv1.PolicyRule{Verbs: []string{"list", "create", "update", "delete"}, APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"}})
}

// awaitFinding waits until the replica's only finding about itself has a code, or with "" it has none.
func (r *testReplica) awaitFinding(code string) {
	r.cluster.t.Helper()
	xdstest.Eventually(r.cluster.t, func() error {
		var got string
		for _, f := range r.Findings() {
			if f.Closed && strings.HasPrefix(f.Object, "Replica ") {
				got += f.Code
			}
		}
		if got != code {
			return fmt.Errorf("replica %s reports %q, want %q", r.name, got, code)
		}
		return nil
	})
}

func balanced(round time.Duration) replica.Config {
	var config replica.Config
	config.Balance.Group, config.Balance.Round = "ambit", round
	return config
}

func number(t *testing.T, text, otherwise string) int {
	n, err := strconv.Atoi(cmp.Or(text, otherwise))
	if err != nil {
		t.Fatal(err)
	}
	return n
}
