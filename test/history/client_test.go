package history

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

// A client is a model of ztunnel, and of an agent, on one subscription.
type client struct {
	*xdstest.Model
	t    *testing.T
	rng  *rand.Rand
	seen tally

	node                        string
	allPolicies, onDemand, bare bool
	// diligence is the chance that it reads at each step.
	diligence float64

	replica *replica
	sub     *cache.Subscription
	woken   bool // nil while it is disconnected
	// asked has the keys looked up on this stream, and waiting those with no answer yet.
	asked, waiting map[string]bool
}

func (c *client) fatalf(format string, args ...any) {
	c.t.Helper()
	c.t.Fatalf("client{node %q, all policies %v, on demand %v, bare %v, release %v}: %s", c.node, c.allPolicies, c.onDemand, c.bare, c.Release, fmt.Sprintf(format, args...))
}

func (c *client) addressType() cache.Type {
	if c.bare {
		return cache.Workload
	}
	return cache.Address
}

func (c *client) disconnect() {
	if c.sub != nil {
		c.sub.Close()
		c.sub = nil
	}
}

func (c *client) connect(r *replica) {
	c.disconnect()
	if c.Release <= 30 && c.replica != nil {
		// Without versions, a replica knows only of the changes of VIP that it has seen.
		r = c.replica
		c.seen["resumed without versions"]++
	}
	c.woken = false
	c.replica, c.sub = r, r.cache.Subscribe(cache.View{
		Node: c.node, AllPolicies: c.allPolicies, Lacks: c.Release.Lacks(), Wake: func(time.Time) { c.woken = true },
	})
	c.asked = map[string]bool{}
	if c.waiting == nil {
		c.waiting = map[string]bool{}
	}
	var requests []cache.Request
	for _, t := range []cache.Type{c.addressType(), cache.Authorization, cache.Enrollment} {
		req, versions := cache.Request{Type: t}, c.Listed(t)
		if t == cache.Address && c.onDemand {
			req.Subscribe, req.Unsubscribe = []string{"*"}, []string{"*"}
			for key := range c.waiting {
				versions[key], c.asked[key] = "", true
			}
		}
		req.Versions = func(yield func(name, version []byte) bool) {
			for name, version := range versions {
				if !yield([]byte(name), []byte(version)) {
					return
				}
			}
		}
		requests = append(requests, req)
	}
	c.read(requests...)
}

// takeTurn reads only if woken, so a change that wakes nobody shows as a stale client.
func (c *client) takeTurn() {
	if c.onDemand && c.rng.IntN(4) == 0 {
		key := c.someKey()
		c.asked[key], c.waiting[key] = true, true
		held := len(c.Versions[cache.Address])
		if c.read(cache.Request{Type: cache.Address, Subscribe: []string{key}}); len(c.Versions[cache.Address]) > held {
			c.seen["lookup hit"]++
		}
		return
	}
	if c.woken {
		c.woken = false
		c.read()
	} else {
		c.checkCaughtUp()
	}
}

func (c *client) someKey() string {
	keys := []string{"/192.0.2.1"}
	for uid, w := range c.replica.truth.Workloads {
		keys = append(append(keys, uid), workloadKeys(w)...)
	}
	for name, s := range c.replica.truth.Services {
		keys = append(append(keys, name), serviceKeys(s)...)
	}
	slices.Sort(keys)
	return keys[c.rng.IntN(len(keys))]
}

func workloadKeys(w *workload.Workload) (keys []string) {
	for _, ip := range w.GetAddresses() {
		if w.GetNetworkMode() != workload.NetworkMode_HOST_NETWORK {
			keys = append(keys, xdstest.Key(w.GetNetwork(), ip))
		}
	}
	return keys
}

func serviceKeys(s *workload.Service) (keys []string) {
	for _, a := range s.GetAddresses() {
		if a.Length == nil {
			keys = append(keys, xdstest.Key(a.GetNetwork(), a.GetAddress()))
		}
	}
	return keys
}

// read applies one step, or now and then only a part of it before the connection breaks.
func (c *client) read(requests ...cache.Request) {
	fresh := len(c.Versions[c.addressType()]) == 0 && len(requests) > 1
	step, err := c.sub.Next(requests...)
	if errors.Is(err, cache.ErrTooFarBehind) {
		c.seen["evicted"]++
		c.disconnect()
		return
	} else if err != nil {
		c.fatalf("%v", err)
	}
	answered := map[cache.Type]bool{}
	for i, r := range step.Responses {
		if i > 0 && c.rng.IntN(12) == 0 {
			c.seen["cut off"]++
			c.disconnect()
			return
		}
		response := &xdstest.Response{TypeUrl: r.Type.URL()}
		if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(bytes.Join(r.Parts, nil), response); err != nil {
			c.fatalf("%v", err)
		}
		if n := len(response.GetResources()) + len(response.GetRemovedResources()); n != r.Items {
			c.fatalf("a response has %d items and claims %d", n, r.Items)
		}
		if r.Type == cache.Address && answered[r.Type] {
			c.seen["VIPs given up first"]++
		}
		answered[r.Type] = true
		c.apply(r.Type, response, len(requests) > 1)
		// Invariant 3: the first state is never split.
		if fresh && r.Type == c.addressType() && !c.onDemand && len(c.Workloads) != len(c.replica.truth.View(c.node, c.allPolicies).Workloads) {
			c.fatalf("the first response has only a part of the workloads")
		}
	}
	if len(requests) > 1 && len(answered) < len(requests) {
		c.fatalf("only these first requests were answered: %v", answered)
	}
	c.checkCaughtUp()
}

// enforces reports whether the client is given the policies of a workload.
func (c *client) enforces(w *workload.Workload) bool {
	return c.node == "" || c.allPolicies || w.GetNode() == c.node
}

// apply takes in a response and checks invariant 2: a workload never comes before
// its policies, and a policy never leaves a workload that is still to have it.
func (c *client) apply(t cache.Type, r *xdstest.Response, resuming bool) {
	known := maps.Clone(c.Workloads)
	truth, before := c.replica.truth, maps.Clone(c.Policies)
	if err := c.Apply(r); err != nil {
		c.fatalf("%v", err)
	}
	for _, key := range append(xdstest.Names(r), r.GetRemovedResources()...) {
		if t == cache.Address {
			delete(c.waiting, key)
		}
	}
	switch t {
	case c.addressType():
		for _, uid := range xdstest.Names(r) {
			w := c.Workloads[uid]
			if w == nil || !c.enforces(w) {
				continue
			}
			for _, p := range access.Applying(maps.Values(truth.Policies), w) {
				held := c.Policies[access.Name(p)]
				narrowing := held != nil && held.GetScope() != security.Scope_WORKLOAD_SELECTOR && p.GetScope() == security.Scope_WORKLOAD_SELECTOR
				// For all that the server can tell, any policy without a version is narrowing.
				if resuming && c.Release <= 30 && held != nil && p.GetScope() == security.Scope_WORKLOAD_SELECTOR {
					narrowing = known[uid] != nil || c.node != "" && w.GetNode() != c.node
				}
				if !narrowing && !proto.Equal(held, p) {
					c.fatalf("%s came before its policy %s", uid, access.Name(p))
				}
			}
		}
	case cache.Authorization:
		for name, old := range before {
			now := c.Policies[name]
			narrowed := now != nil && old.GetScope() != security.Scope_WORKLOAD_SELECTOR && now.GetScope() == security.Scope_WORKLOAD_SELECTOR
			if now != nil && !narrowed {
				continue
			}
			if narrowed {
				c.seen["narrowed"]++
			} else if truth.MayRetain(name, c.node, c.replica.root) {
				c.fatalf("%s was taken away, though its namespace is still on the node", name)
			}
			for uid, w := range c.Workloads {
				// What a workload names is settled only once it is as the server has it.
				if c.enforces(w) && access.Applies(old, w) && !slices.Equal(w.GetAuthorizationPolicies(), truth.Workloads[uid].GetAuthorizationPolicies()) {
					c.fatalf("%s left before %s, which it applied to, was brought up to date", name, uid)
				}
			}
		}
	case cache.Enrollment, cache.Address, cache.Workload:
	}
}

// checkCaughtUp checks invariant 1.
func (c *client) checkCaughtUp() {
	c.t.Helper()
	truth := c.replica.truth
	want := truth.View(c.node, c.allPolicies).For(c.Release)
	if len(want.Services) < len(truth.Services) {
		c.seen["withheld"]++
	}
	for name := range c.Policies {
		if want.Policies[name] == nil && truth.MayRetain(name, c.node, c.replica.root) {
			c.seen["retained"]++
			want.Policies[name] = truth.Policies[name]
		}
	}
	for _, w := range c.Workloads {
		if w.GetNode() != "" && len(w.GetAddresses()) == 0 {
			c.seen["early pod"]++
		}
	}
	if c.bare {
		clear(want.Services)
	}
	if c.onDemand {
		c.narrowToDemand(want)
	}
	if err := errors.Join(c.Differences(want), c.CheckIndexes()); err != nil {
		c.fatalf("%v", err)
	}
}

// narrowToDemand leaves in want what an on-demand client must hold: what it holds,
// what it asked for, its node's workloads, and their members and waypoints.
func (c *client) narrowToDemand(want xdstest.State) {
	if len(c.waiting) > 0 {
		c.fatalf("these lookups were never answered: %v", c.waiting)
	}
	keys := maps.Clone(c.asked)
	link := func(a *workload.GatewayAddress) {
		if host := a.GetHostname(); host != nil {
			keys[host.GetNamespace()+"/"+host.GetHostname()] = true
		} else if a != nil {
			keys[xdstest.Key(a.GetAddress().GetNetwork(), a.GetAddress().GetAddress())] = true
		}
	}
	for uid, w := range c.Workloads {
		keys[uid] = true
		link(w.GetWaypoint())
	}
	for name, s := range c.Services {
		keys[name] = true
		link(s.GetWaypoint())
		for _, w := range s.GetWeightedWaypoints() {
			link(w.GetDestination())
		}
	}
	wanted := func(key string) bool { return keys[key] }
	maps.DeleteFunc(want.Services, func(name string, s *workload.Service) bool {
		return !keys[name] && !slices.ContainsFunc(serviceKeys(s), wanted)
	})
	maps.DeleteFunc(want.Workloads, func(uid string, w *workload.Workload) bool {
		for name := range w.GetServices() {
			if c.Services[name] != nil {
				return false
			}
		}
		return !keys[uid] && (c.node == "" || w.GetNode() != c.node) && !slices.ContainsFunc(workloadKeys(w), wanted)
	})
}
