package faults_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/watcher"
)

var (
	deny  = object{policies, "deny"}
	allow = object{policies, "allow"}
	db    = object{pods, "db"}
	web   = object{services, "web"}
)

func TestCases(t *testing.T) {
	t.Parallel()
	shared := kubetest.Start(t)
	shared.InstallCRDs()
	for _, test := range []struct {
		name string
		run  func(*cluster)
	}{
		{"a replica that is cut off", cutOff},
		{"a watch that is held back", heldBack},
		{"a watch that replays what was undone", replay},
		{"a client that holds addresses and no policy", noPolicy},
		{"a late watch under steady churn", steadyChurn},
		{"many clients share one round of lists", manyClients},
		{"an unready replica hands its streams over", handOver},
		{"a replica that has lost its role hands its streams over", handsOver(func(a *testReplica) { a.cluster.User(a.name) })},
		{"a replica that cannot read one kind hands its streams over", handsOver(func(a *testReplica) { a.relay.Fail(policies) })},
		{"requests that are never answered", unanswered},
		{"etcd is restored", restored},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(start(t, shared)) })
	}
}

func (c *cluster) pair(config replica.Config) (a, b *testReplica) {
	return c.replica("a", config, watcher.Options{}), c.replica("b", config, watcher.Options{})
}

func cutOff(c *cluster) {
	a, b := c.pair(replica.Config{})
	clients := c.connectAll(a)
	b.awaitFinding("")
	b.relay.Cut()
	c.write(deny)
	c.write(db)
	clients.converge()
	clients.move(b)
	clients.await((*client).refused)
	b.awaitFinding(replica.CodeReplicaUnconfirmed)
	if n := b.Server.Stats().RefusedResumes; n < uint64(len(clients)) {
		c.t.Errorf("counted %d refusals for %d clients", n, len(clients))
	}
	if fresh := xdstest.Connect(c.t, b.XDSAddr(), node); len(fresh.Workloads) != 1 {
		c.t.Errorf("a proxy that holds nothing was given %v, want the last known state", fresh.Workloads)
	}
	b.relay.Reset()
	clients.converge()
	b.awaitFinding("")
}

func heldBack(c *cluster) {
	c.write(allow)
	c.write(deny)
	a, b := c.pair(replica.Config{})
	clients := c.connectAll(a)
	for kind, change := range map[string]func(){
		policies: func() { c.remove(allow) },
		pods:     func() { c.write(object{pods, "anchor"}) },
	} {
		clients.move(a)
		b.relay.Hold(kind)
		change()
		clients.converge()
		clients.move(b)
		clients.converge() // it lists the kind again
		b.relay.Reset()
	}
}

func replay(c *cluster) {
	a, b := c.pair(replica.Config{})
	c.write(deny)
	fleet{c.connect(ztunnel, b)}.converge()
	clients := c.connectAll(a)
	b.relay.Hold(policies)
	c.write(allow)
	clients.converge()
	c.remove(allow)
	clients.converge()
	clients.move(b)
	clients.converge()
	before := b.Cache.Stats().Revision
	b.relay.Delay(policies, 100*time.Millisecond) // so that the two events make two batches
	c.write(deny)
	clients.converge()
	if n := b.Cache.Stats().Revision - before; n != 1 {
		c.t.Errorf("one change made %d revisions", n)
	}
}

func noPolicy(c *cluster) {
	c.write(allow)
	a, b := c.pair(replica.Config{})
	clients := c.connectAll(a)
	clients.converge()
	b.relay.Cut()
	c.remove(allow)
	clients.converge()
	clients.move(b)
	clients.await((*client).refused)
}

func steadyChurn(c *cluster) {
	a, b := c.pair(replica.Config{})
	clients := c.connectAll(a)
	clients.converge()
	b.relay.Delay(pods, 20*time.Millisecond)
	b.relay.Delay(policies, 20*time.Millisecond)
	churn := func() {
		c.write(db)
		c.write(deny)
		time.Sleep(20 * time.Millisecond)
	}
	churn()
	clients.move(b)
	clients.await(func(p *client) error {
		if churn(); (fleet{p}).tally().resumes == 0 {
			return fmt.Errorf("%s has not been served", p.name)
		}
		return nil
	})
	clients.converge()
}

func manyClients(c *cluster) {
	a, b := c.pair(replica.Config{})
	var clients fleet
	for range 100 {
		clients = append(clients, c.connect(ztunnel, a))
	}
	c.write(deny)
	clients.converge()
	before := b.relay.Lists(pods)
	b.relay.Freeze(services) // so that all come during one round
	clients.move(b)
	xdstest.Eventually(c.t, func() error {
		if n := len(b.Server.Streams()); n < len(clients) {
			return fmt.Errorf("%d streams", n)
		}
		return nil
	})
	b.relay.Reset()
	clients.converge()
	if n := b.relay.Lists(pods) - before; n > 10 {
		c.t.Errorf("%d clients caused %d lists of pods", len(clients), n)
	}
}

func handOver(c *cluster) {
	const round = 500 * time.Millisecond
	options := watcher.Options{StaleAfter: 4 * time.Second}
	a, b := c.replica("a", balanced(round), options), c.replica("b", balanced(round), options)
	clients := fleet{c.connect(ztunnel, a, b)}
	clients.converge()

	// With no healthy replica it keeps its stream, which still carries the other kinds.
	b.forbid(policies)
	a.forbid(policies)
	a.awaitFinding(replica.CodeReplicaUnready)
	b.awaitFinding(replica.CodeReplicaUnready)
	for range 8 {
		time.Sleep(round)
		c.write(db)
		clients.converge()
	}
	if ends := clients.tally().ends; ends > 0 {
		c.t.Fatalf("the stream was ended %d times, with no replica to go to", ends)
	}

	c.write(deny)
	b.forbid("")
	clients.converge()
	if n := len(a.Server.Streams()); n > 0 || a.Server.Ready() == nil {
		c.t.Errorf("the first replica has %d streams, and is ready: %v", n, a.Server.Ready())
	}
}

func handsOver(fault func(*testReplica)) func(*cluster) {
	return func(c *cluster) {
		a, b := c.pair(balanced(500 * time.Millisecond))
		clients := fleet{c.connect(ztunnel, a, b)}
		clients.converge()
		fault(a)
		xdstest.Eventually(c.t, func() error {
			if n := len(a.Server.Streams()); n > 0 {
				return fmt.Errorf("it still has %d streams", n)
			}
			return nil
		})
		c.write(deny)
		clients.converge()
	}
}

func unanswered(c *cluster) {
	a, b := c.pair(replica.Config{})
	clients := c.connectAll(a)
	b.relay.Swallow()
	b.awaitFinding(replica.CodeReplicaUnconfirmed)
	c.write(deny)
	b.relay.Reset()
	clients.move(b)
	b.awaitFinding("")
	c.write(db)
	clients.converge()
}

// One replica sees the resource version go back. The other is cut off until it has
// passed the old one.
func restored(c *cluster) {
	a, b := c.pair(replica.Config{})
	c.write(allow)
	c.save()
	const writes = 200
	for range writes {
		c.write(web)
	}
	c.write(allow)
	onA, onB := c.connectAll(a), c.connectAll(b)
	onA.converge()
	onB.converge()
	b.relay.Cut()
	c.restore()
	c.write(deny)
	c.write(db)
	onA.converge()
	for range 2 * writes {
		c.write(object{pods, "anchor"})
	}
	onA.converge()
	onA.move(b)
	b.relay.Reset()
	onA.converge()
	onB.converge()
}
