package churn

import (
	"time"

	"github.com/ambit-mesh/ambit/internal/lab/sim"
)

// A world is a simulated cluster of a given size.
type world struct {
	*sim.Cluster
	size     Size
	apps     []*sim.App
	policies []*sim.Policy
}

// newWorld makes apps of ten pods. In a cluster of 1,000 pods or more the first
// has 250, which takes several EndpointSlices.
func newWorld(size Size, controller string, ambient bool) *world {
	w := &world{Cluster: sim.New(size.Seed, size.Nodes), size: size}
	for i := range size.Namespaces {
		w.AddNamespace(namespaceName(i), ambient)
	}
	for i, left := 0, size.Pods; left > 0; i++ {
		app := &sim.App{
			Namespace: namespaceName(i % size.Namespaces), Name: appName(i), Controller: controller,
			Replicas: min(podsPerApp, left), Parallel: i%2 == 1, Spread: i%3 == 1,
		}
		if i == 0 && size.Pods >= 1000 {
			app.Replicas = 250
		}
		if i%5 >= 3 {
			app.Pool = sim.PoolGeneral
		}
		left -= app.Replicas
		w.apps = append(w.apps, w.AddApp(app))
		if i%2 == 0 {
			w.policies = append(w.policies, w.AddPolicy(app))
		}
	}
	return w
}

// inTurn keeps an operation going on n subjects, one after another. It runs as many
// at once as make up the rate, given about how many changes a second each makes.
func (w *world) inTurn(n int, each float64, op func(i int, done func())) {
	workers := int(max(1, min(w.size.Rate/each, float64(n))))
	for first := range workers {
		i := first
		w.Repeat(time.Second, func(done func()) {
			op(i, done)
			if i += workers; i >= n {
				i = first
			}
		})
	}
}

// onApps is inTurn for apps. A short script works on fewer at once, so that their operations finish.
func (w *world) onApps(each float64, op func(*sim.App, func())) {
	const changesPerOperation = 300 // at most, for ten pods
	each = max(each, changesPerOperation/w.size.Duration.Seconds())
	w.inTurn(len(w.apps), each, func(i int, done func()) { op(w.apps[i], done) })
}

// script takes as many events as the size asks for. It stretches the simulated
// clock to fit them into the duration, which keeps their order and their bursts.
func (w *world) script(phase string) *Script {
	script, events := &Script{Initial: w.Initial()}, make([]Event, w.size.changes())
	for i := range events {
		e, _ := w.Next() // operations repeat for ever
		events[i] = Event(e)
	}
	first, last := events[0].At, events[len(events)-1].At
	stretch := float64(due(len(events)-1, w.size.Rate)) / float64(max(1, last-first))
	for i := range events {
		events[i].At = time.Duration(float64(events[i].At-first) * stretch)
	}
	script.Phases = []Phase{{Name: phase, Events: events}}
	return script
}

func rollout(size Size) *Script {
	w := newWorld(size, sim.ReplicaSet, true)
	w.onApps(15, w.Rollout)
	return w.script("rollout")
}

func statefulSet(size Size) *Script {
	w := newWorld(size, sim.StatefulSet, true)
	w.onApps(4, w.Resize)
	return w.script("statefulset")
}

func autoscale(size Size) *Script {
	w := newWorld(size, sim.ReplicaSet, true)
	w.onApps(5, w.Autoscale)
	return w.script("autoscale")
}

func drain(size Size) *Script {
	w := newWorld(size, sim.ReplicaSet, true)
	// At most a tenth of the nodes are away at a time.
	w.inTurn(size.Nodes, max(100, 10*size.Rate/float64(size.Nodes)), w.Drain)
	return w.script("drain")
}

func join(size Size) *Script {
	w := newWorld(size, sim.ReplicaSet, false)
	w.inTurn(size.Namespaces, size.Rate, func(i int, done func()) { w.ToggleMesh(namespaceName(i), done) })
	return w.script("join")
}

func policyEdits(size Size) *Script {
	w := newWorld(size, sim.ReplicaSet, true)
	w.inTurn(len(w.policies), 1, func(i int, done func()) {
		w.ChangePolicy(w.policies[i])
		done()
	})
	return w.script("policy")
}

func jobs(size Size) *Script {
	w := newWorld(size, sim.ReplicaSet, true)
	series := make([]*sim.App, int(max(2, min(size.Rate/3, 10_000))))
	for i := range series {
		series[i] = w.AddApp(&sim.App{
			Namespace: namespaceName(i % size.Namespaces), Name: "job-" + appName(i), Controller: sim.Job, Replicas: 1 + i%5, Pool: sim.PoolBatch,
		})
		w.Repeat(2*time.Second, func(done func()) { w.RunJob(series[i], done) })
	}
	return w.script("jobs")
}

func slowClients(size Size) *Script {
	w := newWorld(size, sim.ReplicaSet, true)
	w.onApps(15, w.Rollout)
	script := w.script("slow-clients")
	for i := range script.Phases[0].Events {
		script.Phases[0].Events[i].At = due(i, size.Rate)
	}
	script.SlowShare = 0.1
	return script
}
