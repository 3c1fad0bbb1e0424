package churn

import (
	"time"

	"github.com/ambit-mesh/ambit/internal/lab/sim"
)

// A simulation is a simulated cluster of a given size.
type simulation struct {
	*sim.Cluster
	size     Size
	apps     []*sim.App
	policies []*sim.Policy
}

// newSimulation makes apps of ten pods. In a cluster of 1,000 pods or more the first
// has 250, which takes several EndpointSlices.
func newSimulation(size Size, controller string, ambient bool) *simulation {
	s := &simulation{Cluster: sim.New(size.Seed, size.Nodes), size: size}
	for i := range size.Namespaces {
		s.AddNamespace(namespaceName(i), ambient)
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
		s.apps = append(s.apps, s.AddApp(app))
		if i%2 == 0 {
			s.policies = append(s.policies, s.AddPolicy(app))
		}
	}
	return s
}

// inTurn keeps an operation going on n subjects, one after another. It runs as many
// at once as make up the rate, given about how many changes a second each makes.
func (s *simulation) inTurn(n int, each float64, op func(i int, done func())) {
	workers := int(max(1, min(s.size.Rate/each, float64(n))))
	for first := range workers {
		i := first
		s.Repeat(time.Second, func(done func()) {
			op(i, done)
			if i += workers; i >= n {
				i = first
			}
		})
	}
}

// onApps is inTurn for apps. A short script works on fewer at once, so that their operations finish.
func (s *simulation) onApps(each float64, op func(*sim.App, func())) {
	const changesPerOperation = 300 // at most, for ten pods
	each = max(each, changesPerOperation/s.size.Duration.Seconds())
	s.inTurn(len(s.apps), each, func(i int, done func()) { op(s.apps[i], done) })
}

// script takes as many events as the size asks for. It stretches the simulated
// clock to fit them into the duration, which keeps their order and their bursts.
func (s *simulation) script(phase string) *Script {
	script, events := &Script{Initial: s.Initial()}, make([]Event, s.size.changes())
	for i := range events {
		events[i], _ = s.Next() // operations repeat for ever
	}
	first, last := events[0].At, events[len(events)-1].At
	stretch := float64(due(len(events)-1, s.size.Rate)) / float64(max(1, last-first))
	for i := range events {
		events[i].At = time.Duration(float64(events[i].At-first) * stretch)
	}
	script.Phases = []Phase{{Name: phase, Events: events}}
	return script
}

func rollout(size Size) *Script {
	s := newSimulation(size, sim.ReplicaSet, true)
	s.onApps(15, s.Rollout)
	return s.script("rollout")
}

func statefulSet(size Size) *Script {
	s := newSimulation(size, sim.StatefulSet, true)
	s.onApps(4, s.Resize)
	return s.script("statefulset")
}

func autoscale(size Size) *Script {
	s := newSimulation(size, sim.ReplicaSet, true)
	s.onApps(5, s.Autoscale)
	return s.script("autoscale")
}

func drain(size Size) *Script {
	s := newSimulation(size, sim.ReplicaSet, true)
	// At most a tenth of the nodes are away at a time.
	s.inTurn(size.Nodes, max(100, 10*size.Rate/float64(size.Nodes)), s.Drain)
	return s.script("drain")
}

func join(size Size) *Script {
	s := newSimulation(size, sim.ReplicaSet, false)
	s.inTurn(size.Namespaces, size.Rate, func(i int, done func()) { s.ToggleMesh(namespaceName(i), done) })
	return s.script("join")
}

func policyEdits(size Size) *Script {
	s := newSimulation(size, sim.ReplicaSet, true)
	s.inTurn(len(s.policies), 1, func(i int, done func()) {
		s.ChangePolicy(s.policies[i])
		done()
	})
	return s.script("policy")
}

func jobs(size Size) *Script {
	s := newSimulation(size, sim.ReplicaSet, true)
	series := make([]*sim.App, int(max(2, min(size.Rate/3, 10_000))))
	for i := range series {
		series[i] = s.AddApp(&sim.App{
			Namespace: namespaceName(i % size.Namespaces), Name: "job-" + appName(i), Controller: sim.Job, Replicas: 1 + i%5, Pool: sim.PoolBatch,
		})
		s.Repeat(2*time.Second, func(done func()) { s.RunJob(series[i], done) })
	}
	return s.script("jobs")
}

func slowClients(size Size) *Script {
	s := newSimulation(size, sim.ReplicaSet, true)
	s.onApps(15, s.Rollout)
	script := s.script("slow-clients")
	for i := range script.Phases[0].Events {
		script.Phases[0].Events[i].At = due(i, size.Rate)
	}
	script.SlowShare = 0.1
	return script
}
