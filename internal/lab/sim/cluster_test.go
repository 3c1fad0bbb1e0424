package sim

import (
	"testing"
	"time"
)

func TestEndlessChurnHoldsNothingBack(t *testing.T) {
	c := New(1, 8)
	c.AddNamespace("ns", true)
	var apps []*App
	for controller, op := range map[string]func(*App, func()){ReplicaSet: c.Autoscale, StatefulSet: c.Resize, Job: c.RunJob} {
		a := c.AddApp(&App{Namespace: "ns", Name: controller, Controller: controller, Replicas: 6})
		c.Repeat(time.Second, func(done func()) { op(a, done) })
		apps = append(apps, a)
	}
	c.Initial()
	for range 50_000 {
		if _, ok := c.Next(); !ok {
			t.Fatal("the churn ended")
		}
	}
	held := len(c.timers) + len(c.events) + c.usedIPs
	for _, a := range apps {
		held += len(a.pods) + len(a.slices)
	}
	for _, n := range c.nodes {
		held += len(n.pods)
	}
	if held > 150 {
		t.Errorf("the cluster holds %d timers, events, IPs, pods and slices, for 24 pods at most", held)
	}
}
