package faults_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/watcher"
)

// A run is two replicas and their clients, under faults that a seed chooses.
type run struct {
	*cluster
	rand     *rand.Rand
	replicas []*testReplica
	clients  fleet
	counts   map[string]int
}

// An action happens weight times in each hundred steps.
type action struct {
	name   string
	weight int
	do     func(*run)
}

var (
	quick = []action{
		{"writes", 36, func(r *run) { r.write(r.object()) }},
		{"deletions", 12, func(r *run) { r.remove(r.object()) }},
		{"moves", 24, (*run).move},
		{"cuts", 2, func(r *run) { r.replica().relay.Cut() }},
		{"held watches", 3, func(r *run) { r.replica().relay.Hold(r.kind()) }},
		{"delayed watches", 3, func(r *run) { r.replica().relay.Delay(r.kind(), time.Duration(r.rand.IntN(1000))*time.Millisecond) }},
		{"broken watches", 1, func(r *run) { r.replica().relay.Break(r.kind()) }},
		{"expired watches", 2, func(r *run) { r.replica().relay.Expire(r.kind()) }},
		{"lost permissions", 1, func(r *run) { r.replica().forbid(r.kind()) }},
		{"replica restarts", 1, func(r *run) { x := r.replica(); x.Stop(); x.launch() }},
		{"repairs", 12, func(r *run) { r.replica().repair() }},
	}
	slow = []action{
		{"etcd restarts", 1, func(r *run) { r.save(); r.settle() }},
		{"API server restarts", 1, func(r *run) { r.Stop(); r.move(); r.Compact(); r.Resume(); r.settle() }},
		{"etcd restores", 1, func(r *run) { r.restore(); r.settle() }},
	}
)

func pick[T any](r *run, choices ...T) T { return choices[r.rand.IntN(len(choices))] }

func (r *run) replica() *testReplica { return pick(r, r.replicas...) }
func (r *run) kind() string          { return pick(r, policies, policies, pods, services) }

func (r *run) object() object {
	if kind := r.kind(); kind != policies {
		return object{kind, pick(r, "one", "two", "three")}
	}
	return object{policies, pick(r, "allow-x", "allow-y", "deny-x", "deny-y")}
}

func (r *run) move() {
	for _, p := range r.clients {
		if first := r.rand.IntN(4); first < 2 {
			p.move(r.replicas[first], r.replicas[1-first])
		}
	}
}

// settle waits until the API server takes writes, and lets the replicas find that out.
func (r *run) settle() {
	for range 10 {
		r.write(r.object())
		time.Sleep(200 * time.Millisecond)
	}
}

func (r *testReplica) repair() {
	r.relay.Reset()
	r.forbid("")
}

func newRun(c *cluster, seed int, config replica.Config) *run {
	r := &run{cluster: c, rand: rand.New(rand.NewPCG(uint64(seed), 0)), counts: map[string]int{}}
	for _, name := range []string{"a", "b"} {
		r.replicas = append(r.replicas, c.replica(name, config, watcher.Options{StaleAfter: 8 * time.Second}))
	}
	r.clients = slices.Concat(c.connectAll(r.replicas...), c.connectAll(r.replicas[1], r.replicas[0]))
	r.clients.converge()
	return r
}

// play stops early if a client goes back.
func (r *run) play(steps int, actions []action) {
	var deck []action
	for ; steps > 0 && len(r.clients.tally().rollbacks) == 0; steps-- {
		if len(deck) == 0 {
			for _, a := range actions {
				deck = append(deck, slices.Repeat([]action{a}, a.weight)...)
			}
			r.rand.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		deck[0].do(r)
		r.counts[deck[0].name]++
		deck = deck[1:]
		time.Sleep(time.Duration(r.rand.IntN(300)) * time.Millisecond)
	}
}

// TestRandomFaults plays STEPS steps for each of the seeds in SEED. Each hundred steps
// have every fault. LOG=1 shows the replicas' logs.
func TestRandomFaults(t *testing.T) {
	t.Parallel()
	shared := kubetest.Start(t)
	shared.InstallCRDs()
	for seed := range strings.SplitSeq(cmp.Or(os.Getenv("SEED"), "1"), ",") {
		t.Run("seed "+seed, func(t *testing.T) {
			r := newRun(start(t, shared), number(t, seed, ""), balanced(500*time.Millisecond))
			r.save()
			r.settle()
			r.play(number(t, os.Getenv("STEPS"), "100"), slices.Concat(quick, slow))
			for _, x := range r.replicas {
				x.repair()
			}
			r.clients.converge()
			for _, x := range r.replicas {
				r.clients.move(x)
				r.clients.converge()
				x.awaitFinding("")
			}
			sum := r.clients.tally()
			t.Log(r.counts, fmt.Sprintf("responses:%d resumes:%d refusals:%d", sum.responses, sum.resumes, sum.refusals))
		})
	}
	t.Run("it catches replicas that do not confirm", func(t *testing.T) {
		var config replica.Config
		config.Server.Confirm = func(context.Context, time.Time) error { return nil }
		r := newRun(start(t, shared), 1, config)
		r.play(1000, quick)
		rollbacks := r.clients.tally().rollbacks
		if len(rollbacks) == 0 {
			t.Fatal("no client was seen to go back")
		}
		t.Log(r.counts, rollbacks[0])
	})
}
