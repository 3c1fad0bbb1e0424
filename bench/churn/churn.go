// Package churn describes what happens to a cluster over time: seeded scenarios,
// and recordings of real clusters.
package churn

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/lab/sim"
)

// A Script is a cluster and what happens to it. Its objects are the typed v1
// objects that kinds.KeyOf knows, with the API's defaults and their UIDs filled in.
// Nobody may change them.
type Script struct {
	Name    string
	Initial []metav1.Object
	Phases  []Phase
	Remotes []Remote
	// OneNetwork says that the remotes are on the local network.
	OneNetwork bool
	// Notes are things that a report should say, such as that a recording was cut off.
	Notes []string
	// SlowShare is the share of proxies, from 0 to 1, that should read slowly.
	SlowShare float64
}

// A Phase is a stretch of a script that is measured by itself.
type Phase struct {
	Name string
	// Events are in the order of their At.
	Events []Event
	// Settle, if above zero, plays the events one at a time instead: each is due
	// this long after the one before it has reached every client.
	Settle time.Duration
}

// An Event creates, replaces or deletes one object. Its time counts from the start of its phase.
type Event = sim.Event
