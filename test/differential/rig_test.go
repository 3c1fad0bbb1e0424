package differential_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/analysis/diff"
	"github.com/ambit-mesh/ambit/internal/lab/istiod"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	// waitTimeout bounds a wait for what must happen.
	waitTimeout = 2 * time.Minute
	// grace is how long a difference may last once both servers have seen a step.
	grace = 3 * time.Second
)

// A rig is ambit and istiod on one cluster, each with a connected client.
type rig struct {
	t       *testing.T
	cluster *kubetest.Cluster

	state       map[fact.Key]*unstructured.Unstructured
	uids        map[types.UID]types.UID // from a history's pods to the real ones
	lastCreated map[fact.Key]time.Time  // by ageGroupOf

	markers map[fact.Key]*unstructured.Unstructured
	numbers map[fact.Kind]string
	marks   int

	// remotes write to the other clusters of a mesh, by their ID. They have no servers.
	remotes map[string]*rig

	ambit        servetest.Replica
	istiod       *istiod.Process
	ours, theirs *client.Client
	stopIstiod   func()
	// stale counts the differences that a restart of istiod ended, and crashes its exits.
	stale, crashes int
}

func newWriter(t *testing.T, cluster *kubetest.Cluster) *rig {
	return &rig{
		t: t, cluster: cluster.For(t),
		state: map[fact.Key]*unstructured.Unstructured{}, markers: map[fact.Key]*unstructured.Unstructured{},
		uids: map[types.UID]types.UID{}, lastCreated: map[fact.Key]time.Time{}, numbers: map[fact.Kind]string{},
	}
}

func newRig(t *testing.T, cluster *kubetest.Cluster) *rig { return newMeshRig(t, cluster, nil) }

// newMeshRig runs both servers for several clusters, unless remotes is nil.
func newMeshRig(t *testing.T, cluster *kubetest.Cluster, remotes map[string]*rig) *rig {
	r := newWriter(t, cluster)
	r.remotes = remotes
	r.setMarker(markerNamespace)
	for kind := range markers {
		r.mark(kind)
	}
	r.sync()
	r.ambit = r.startAmbit(replica.Config{Pushgen: pushgen.Options{MatchIstiod: true, Multicluster: remotes != nil}})
	r.ours = r.follow(t.Context(), r.ambit.XDSAddr())
	r.startIstiod()
	return r
}

func (r *rig) startAmbit(config replica.Config) servetest.Replica {
	reader := fact.Reader{MatchIstiod: config.Pushgen.MatchIstiod, Multicluster: config.Pushgen.Multicluster}
	w, err := watcher.NewKubernetes(r.cluster.Config(), watcher.Options{Reader: reader})
	if err != nil {
		r.t.Fatal(err)
	}
	return servetest.Start(r.t, w, config)
}

func (r *rig) follow(ctx context.Context, addr string) *client.Client {
	c, err := client.New(client.Config{Server: addr})
	if err != nil {
		r.t.Fatal(err)
	}
	go func() { _ = c.Run(ctx, client.Handler{}) }() // it ends only with ctx
	return c
}

func (r *rig) startIstiod() {
	p, err := istiod.Start(r.cluster.Kubeconfig(), "PILOT_DEBOUNCE_AFTER=5ms", "PILOT_DEBOUNCE_MAX=50ms",
		fmt.Sprint("AMBIENT_ENABLE_MULTI_NETWORK=", r.remotes != nil))
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(p.Stop)
	starting, cancel := context.WithTimeout(r.t.Context(), waitTimeout)
	defer cancel()
	if err := p.AwaitReady(starting); err != nil && r.remotes != nil && strings.Contains(err.Error(), "ambient.RegisterEdsShim") {
		r.t.Skip("the steps so far agree, but istiod panics at its start while two Services have a waypoint's address")
	} else if err != nil {
		r.t.Fatal(err)
	}
	ctx, disconnect := context.WithCancel(r.t.Context())
	r.istiod, r.theirs = p, r.follow(ctx, p.XDSAddr())
	r.stopIstiod = func() {
		disconnect()
		p.Stop()
	}
}

// poll returns the last error of f, if it has not succeeded in time.
func poll(limit time.Duration, f func() error) error {
	for deadline := time.Now().Add(limit); ; time.Sleep(5 * time.Millisecond) {
		if err := f(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func view(c *client.Client) []client.Resource {
	return slices.Concat(c.Resources(client.Address), c.Resources(client.Authorization))
}

// settle returns what still differs once both servers have passed the markers.
func (r *rig) settle() error {
	if err := poll(waitTimeout, func() error { return r.behind(r.ours) }); err != nil {
		r.t.Fatalf("ambit: %v", err)
	}
	err := poll(waitTimeout, func() error {
		if !r.istiod.Running() {
			return nil
		}
		return r.behind(r.theirs)
	})
	if !r.istiod.Running() {
		err = errors.New("it has exited")
	}
	if err != nil {
		log := r.istiod.Log()
		return fmt.Errorf("istiod: %w; its log ends:\n%s", err, log[max(0, len(log)-3000):])
	}
	return poll(grace, r.differences)
}

func (r *rig) differences() error {
	var all []error
	for _, d := range diff.Compare(view(r.ours), view(r.theirs)) {
		all = append(all, errors.New(d.String()))
	}
	return errors.Join(all...)
}

// compare returns an error if ambit ("ours") and istiod ("theirs") disagree. istiod
// can miss a change or crash, so it is restarted first, and the fresh one counts.
func (r *rig) compare(step string, touched []fact.Key) error {
	r.mark(fact.KindPod)
	for _, key := range touched {
		r.mark(key.Kind)
	}
	r.sync()
	running := r.settle()
	if running == nil {
		return nil
	}
	if r.istiod.Running() {
		r.stale++
	} else {
		r.crashes++
	}
	r.stopIstiod()
	r.startIstiod()
	if err := r.settle(); err != nil {
		return fmt.Errorf("%s changed %v, and a fresh istiod disagrees with ambit:\n%w\nThe cluster is in %s", step, touched, err, r.save())
	}
	r.t.Logf("%s changed %v, and istiod agrees only after a restart:\n%v", step, touched, running)
	return nil
}

// save writes the state to a file that outlasts the test, and returns its path.
func (r *rig) save() string {
	var documents []string
	for _, key := range slices.SortedFunc(maps.Keys(r.state), fact.Key.Compare) {
		text, err := yaml.Marshal(r.state[key].Object)
		if err != nil {
			r.t.Fatal(err)
		}
		documents = append(documents, string(text))
	}
	file, err := os.CreateTemp("", "ambit-differential-*.yaml")
	if err == nil {
		_, err = file.WriteString(strings.Join(documents, "---\n"))
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		r.t.Fatal(err)
	}
	name := file.Name()
	for id, remote := range r.remotes {
		name += fmt.Sprintf(", and %s in %s", id, remote.save())
	}
	return name
}
