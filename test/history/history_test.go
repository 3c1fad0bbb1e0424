// Package history plays random cluster histories to replicas and their clients,
// and holds each client to a naive rebuild of the whole state.
package history

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/testkit/clustergen"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

var (
	seeds = flag.Uint64("seeds", 6, "how many histories to play")
	steps = flag.Int("steps", 200, "the length of each")
)

func TestRandomHistories(t *testing.T) {
	total := tally{}
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { play(t, seed, total) })
	}
	// A generator that stopped reaching these would leave the test passing in vain.
	for _, event := range []string{"cut off", "evicted", "retained", "VIPs given up first", "narrowed", "lookup hit", "early pod", "withheld", "resumed without versions"} {
		if total[event] == 0 && !t.Failed() {
			t.Errorf("no history had the case %q", event)
		}
	}
	t.Log(total)
}

// A tally counts the notable cases that came up.
type tally map[string]int

func play(t *testing.T, seed uint64, seen tally) {
	rng := rand.New(rand.NewPCG(seed, 1))
	cluster := clustergen.New(seed)
	opts := pushgen.Options{MatchIstiod: seed%4 == 3, Enrollment: enroll.DefaultConfig()}
	replicas := []*replica{newReplica(t, opts, 0), newReplica(t, opts, 12<<10)}
	watch := func(changes []clustergen.Change) {
		for _, c := range changes {
			var f fact.Fact
			if !c.Deleted {
				var err error
				if f, err = kinds.Read(fact.Reader{}, c.Object); err != nil {
					continue // it keeps its last good version
				}
			}
			for _, r := range replicas {
				r.pending[kinds.KeyOf(c.Object)] = f
			}
		}
	}
	for _, obj := range cluster.Objects() {
		watch([]clustergen.Change{{Object: obj}})
	}
	for _, r := range replicas {
		r.flush(rng, 1)
	}

	var clients []*client
	for _, node := range []string{"", "node-1", "node-2"} {
		for _, kind := range []client{{}, {allPolicies: true}, {onDemand: true}, {bare: true}} {
			kind.node, kind.t, kind.rng, kind.seen, kind.Model = node, t, rng, seen, xdstest.NewModel()
			kind.Release = []ztunnel.Release{27, 29, 30, ztunnel.Newest, ztunnel.Newest}[rng.IntN(5)]
			kind.diligence = []float64{1, 0.5, 0.1}[rng.IntN(3)]
			kind.connect(replicas[rng.IntN(2)])
			clients = append(clients, &kind)
		}
	}

	for range *steps {
		watch(cluster.Step())
		for _, r := range replicas {
			if rng.IntN(3) > 0 {
				r.flush(rng, []float64{1, 0.5}[rng.IntN(2)])
			}
		}
		for _, c := range clients {
			switch {
			case c.sub == nil || rng.IntN(40) == 0:
				if rng.IntN(3) == 0 {
					c.connect(replicas[rng.IntN(2)])
				} else {
					c.disconnect()
				}
			case rng.Float64() < c.diligence:
				c.takeTurn()
			}
		}
	}

	for _, r := range replicas {
		r.flush(rng, 1)
	}
	if !maps.Equal(replicas[0].versions, replicas[1].versions) {
		t.Error("two replicas with the same facts have different versions")
	}
}

// A replica is a generator and a cache that get the facts in an order and in
// batches of their own.
type replica struct {
	t       *testing.T
	opts    pushgen.Options
	gen     *pushgen.Generator
	cache   *cache.Cache
	pending map[fact.Key]fact.Fact
	facts   map[fact.Key]fact.Fact

	versions map[string]string
	// truth is what a new generator makes of facts.
	truth xdstest.State
	root  string
}

func newReplica(t *testing.T, opts pushgen.Options, logBytes int) *replica {
	return &replica{
		t: t, opts: opts, gen: pushgen.New(opts), cache: cache.New(cache.Options{LogBytes: logBytes}),
		pending: map[fact.Key]fact.Fact{}, facts: map[fact.Key]fact.Fact{}, versions: map[string]string{},
	}
}

// flush applies a share of the pending changes, shuffled, as one batch.
func (r *replica) flush(rng *rand.Rand, share float64) {
	var batch []fact.Change
	for _, key := range slices.SortedFunc(maps.Keys(r.pending), fact.Key.Compare) {
		if rng.Float64() < share {
			batch = append(batch, fact.Change{Key: key, Fact: r.pending[key]})
			if r.facts[key] = r.pending[key]; r.facts[key] == nil {
				delete(r.facts, key)
			}
			delete(r.pending, key)
		}
	}
	rng.Shuffle(len(batch), func(i, j int) { batch[i], batch[j] = batch[j], batch[i] })
	changes := r.gen.Apply(batch).Changes
	noteVersions(r.versions, changes)
	r.cache.Commit(changes)
	r.cache.Sweep(time.Now())
	r.rebuild()
}

func noteVersions(versions map[string]string, changes []cache.Change) {
	for _, c := range changes {
		if key := c.Type.String() + " " + c.Name; c.Resource == nil {
			delete(versions, key)
		} else {
			versions[key] = c.Resource.Version()
		}
	}
}

func (r *replica) rebuild() {
	var all []fact.Change
	r.root = fact.DefaultMesh().RootNamespace
	for key, f := range r.facts {
		all = append(all, fact.Change{Key: key, Fact: f})
		if mesh, ok := f.(*fact.Mesh); ok {
			r.root = mesh.RootNamespace
		}
	}
	fresh := pushgen.New(r.opts).Apply(all)
	r.truth = xdstest.NewState()
	for _, c := range fresh.Changes {
		if c.Resource != nil {
			if err := r.truth.Set(c.Type, c.Name, c.Resource.Body()); err != nil {
				r.t.Fatal(err)
			}
		}
	}
	want := map[string]string{}
	noteVersions(want, fresh.Changes)
	for _, name := range slices.Concat(slices.Collect(maps.Keys(want)), slices.Collect(maps.Keys(r.versions))) {
		if r.versions[name] != want[name] {
			r.t.Fatalf("%s has version %q when built step by step, and %q when built afresh", name, r.versions[name], want[name])
		}
	}
	if got := r.gen.Findings(); !slices.Equal(got, fresh.Findings) {
		r.t.Fatalf("findings when built step by step:\n%v\nand afresh:\n%v", got, fresh.Findings)
	}
}
