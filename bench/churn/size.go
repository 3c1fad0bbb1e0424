package churn

import (
	"cmp"
	"fmt"
	"time"
)

// A Size says how large and how busy a scenario is. A zero field takes its default.
type Size struct {
	// Seed decides every name, placement and event.
	Seed uint64
	// Pods is the number of pods at the start. The default is 20,000.
	Pods int
	// Nodes defaults to one for every 40 pods.
	Nodes int
	// Namespaces defaults to one for every 200 pods.
	Namespaces int
	// Rate is the number of changes a second in the main phase. The default is 200.
	Rate float64
	// Duration is the length of the main phase. The default is 15 seconds.
	Duration time.Duration
	// Remotes is the number of other clusters, each as large as the local one.
	Remotes int
	// OneNetwork puts them on the local network. Otherwise each has its own.
	OneNetwork bool
}

// A script is held in memory, and its Services must fit in 10.96.0.0/16.
const (
	maxPods     = 500_000
	maxNodes    = 50_000
	maxChanges  = 1_000_000
	maxDuration = 24 * time.Hour
	maxRemotes  = 64
	podsPerApp  = 10
)

// WithDefaults returns the size that a scenario has when it is given s.
func (s Size) WithDefaults() Size {
	s.Pods = cmp.Or(s.Pods, 20_000)
	s.Nodes = cmp.Or(s.Nodes, max(1, s.Pods/40))
	s.Namespaces = cmp.Or(s.Namespaces, max(1, s.Pods/200))
	s.Rate = cmp.Or(s.Rate, 200)
	s.Duration = cmp.Or(s.Duration, 15*time.Second)
	return s
}

// Validate says what is wrong with a size, if anything.
func (s Size) Validate() error {
	s = s.WithDefaults()
	switch changes := s.Rate * s.Duration.Seconds(); {
	case s.Pods < 1 || s.Pods > maxPods:
		return fmt.Errorf("pods must be from 1 to %d, not %d", maxPods, s.Pods)
	case s.Remotes < 0 || s.Remotes > maxRemotes:
		return fmt.Errorf("remotes must be from 0 to %d, not %d", maxRemotes, s.Remotes)
	case (1+s.Remotes)*s.Pods > maxPods:
		return fmt.Errorf("%d clusters of %d pods have more than %d in all", 1+s.Remotes, s.Pods, maxPods)
	case s.Nodes < 1 || s.Nodes > maxNodes:
		return fmt.Errorf("nodes must be from 1 to %d, not %d", maxNodes, s.Nodes)
	case s.Namespaces < 1 || s.Namespaces > s.Pods:
		return fmt.Errorf("namespaces must be from 1 to the number of pods, %d, not %d", s.Pods, s.Namespaces)
	case !(s.Rate > 0):
		return fmt.Errorf("rate must be above 0 changes a second, not %g", s.Rate)
	case s.Duration < 0 || s.Duration > maxDuration:
		return fmt.Errorf("duration must be above 0 and at most %v, not %v", maxDuration, s.Duration)
	case changes < 1 || changes > maxChanges:
		return fmt.Errorf("a rate of %g for a duration of %v makes %g changes, and a scenario has from 1 to %d",
			s.Rate, s.Duration, changes, maxChanges)
	}
	return nil
}

// changes is the number of events in the main phase.
func (s Size) changes() int { return int(s.Rate*s.Duration.Seconds() + 0.5) }

// lonePods is the number of events in a quiet phase.
func (s Size) lonePods() int { return min(30, max(3, s.Pods/200)) }

// apps is the number of apps in a cluster.
func (s Size) apps() int { return s.appOf(s.Pods-1) + 1 }

// appOf deals pods to apps. With remotes, 4,000 pods make 300.
func (s Size) appOf(pod int) int {
	if s.Remotes > 0 {
		return pod * 3 / 40
	}
	return pod / podsPerApp
}

// due returns when the nth of a series of events is due.
func due(n int, rate float64) time.Duration {
	return time.Duration(float64(n) / rate * float64(time.Second))
}

func namespaceName(n int) string { return fmt.Sprintf("ns-%d", n) }
func appName(n int) string       { return fmt.Sprintf("app-%d", n) }
