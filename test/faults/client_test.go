package faults_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

// A style is one way to subscribe and to resume.
type style struct {
	name  string
	types []cache.Type
	// noVersions lists names with empty versions, as ztunnel does up to 1.30.
	noVersions, onDemand bool
}

var (
	ztunnel = style{name: "ztunnel", types: []cache.Type{cache.Address, cache.Authorization}}
	styles  = []style{
		ztunnel,
		{name: "no versions", types: ztunnel.types, noVersions: true},
		{name: "on demand", types: ztunnel.types, noVersions: true, onDemand: true},
		{name: "policies first", types: []cache.Type{cache.Authorization, cache.Address}},
		{name: "agent", types: []cache.Type{cache.Enrollment}},
	}
)

// A client follows whichever replica it is sent to, and checks each response against
// the cluster's history: no object may show a generation before one that it has shown.
type client struct {
	style
	cluster *cluster

	mu sync.Mutex
	// addrs are tried in turn, from the first.
	addrs      []string
	disconnect context.CancelFunc
	model      *xdstest.Model
	// reached is the earliest place in each object's history that fits what it has held.
	reached map[object]int
	// answered says that the current stream has had a response.
	answered bool
	tally
}

type tally struct {
	responses, resumes, refusals, ends int
	rollbacks                          []string
}

func (c *cluster) connect(s style, replicas ...*testReplica) *client {
	p := &client{style: s, cluster: c, model: xdstest.NewModel(), reached: map[object]int{}, disconnect: func() {}}
	if s.noVersions {
		p.model.Release = 30
	}
	p.move(replicas...)
	var running sync.WaitGroup
	running.Go(func() {
		for ok := true; ok; ok = pause.For(c.t.Context(), 50*time.Millisecond) {
			p.follow(c.t.Context())
		}
	})
	c.t.Cleanup(running.Wait)
	return p
}

func (c *cluster) connectAll(replicas ...*testReplica) (all fleet) {
	for _, s := range styles {
		all = append(all, c.connect(s, replicas...))
	}
	return all
}

// move ends the stream. The client then tries the replicas in turn.
func (p *client) move(replicas ...*testReplica) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.addrs, p.answered = nil, false
	for _, r := range replicas {
		p.addrs = append(p.addrs, r.config.XDSAddr)
	}
	p.disconnect()
}

// begin returns where the next stream goes, and its first requests.
func (p *client) begin(disconnect context.CancelFunc) (addr string, requests []*xdstest.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	addr, p.disconnect, p.answered = p.addrs[0], disconnect, false
	p.addrs = append(p.addrs[1:], addr)
	for _, t := range p.types {
		request := (&xdstest.Proxy{Model: p.model, Node: node}).First(t)
		if p.onDemand && t == cache.Address {
			request.ResourceNamesSubscribe, request.ResourceNamesUnsubscribe = []string{"*"}, []string{"*"}
		}
		requests = append(requests, request)
	}
	return addr, requests
}

func (p *client) follow(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	addr, requests := p.begin(cancel)
	conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		p.cluster.t.Error(err)
		return
	}
	defer conn.Close()
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(ctx)
	if err != nil {
		return
	}
	for _, request := range requests {
		_ = stream.Send(request) // Recv says why it failed
		pause.For(ctx, 10*time.Millisecond)
	}
	for {
		response, err := stream.Recv()
		if !p.take(ctx, response, err) {
			return
		}
		_ = stream.Send(&xdstest.Request{TypeUrl: response.GetTypeUrl(), ResponseNonce: response.GetNonce()})
	}
}

// take reports whether the stream goes on.
func (p *client) take(ctx context.Context, response *xdstest.Response, err error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return false
	case err != nil && strings.Contains(err.Error(), "cannot confirm"):
		p.refusals++
		return false
	case err != nil:
		if p.answered {
			p.ends++
		}
		return false
	case !p.answered && p.responses > 0:
		p.resumes++
	}
	p.answered = true
	p.responses++
	if err := p.model.Apply(response); err != nil {
		p.cluster.t.Errorf("%s: %v", p.name, err)
	}
	held := p.held()
	p.cluster.mu.Lock()
	defer p.cluster.mu.Unlock()
	for o, history := range p.cluster.history {
		from := p.reached[o]
		if i := slices.IndexFunc(history[from:], held[o].fits); i >= 0 {
			p.reached[o] += i
		} else {
			p.rollbacks = append(p.rollbacks, fmt.Sprintf("%s: %v went back to %d from %d; its history is %v", p.name, o, held[o], history[from], history))
		}
	}
	return true
}

func (e generation) fits(written generation) bool {
	return e == written || e == present && written != absent
}

// held needs the client's lock.
func (p *client) held() map[object]generation {
	held := map[object]generation{}
	for _, policy := range p.model.Policies {
		held[object{policies, policy.GetName()}] = generation(policy.GetGroups()[0].GetRules()[0].GetMatches()[0].GetDestinationPorts()[0])
	}
	for _, w := range p.model.Workloads {
		n, _ := strconv.Atoi(w.GetCanonicalRevision()) // 0 fits no pod that exists
		held[object{pods, w.GetName()}] = generation(n)
	}
	for _, s := range p.model.Services {
		if s.GetName() != "kubernetes" {
			held[object{services, s.GetName()}] = generation(s.GetPorts()[0].GetServicePort())
		}
	}
	for _, e := range p.model.Enrollments {
		held[object{pods, e.GetName()}] = present
	}
	return held
}

// current fails unless the client has a stream and holds its view of the cluster.
func (p *client) current() error {
	want := p.cluster.state()
	maps.DeleteFunc(want, func(o object, _ generation) bool {
		return o.kind == services && p.onDemand || o.kind != pods && p.types[0] == cache.Enrollment
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	if held := p.held(); !p.answered || !maps.EqualFunc(held, want, generation.fits) {
		return fmt.Errorf("%s (answered: %v) holds %v, want %v", p.name, p.answered, held, want)
	}
	return nil
}

type fleet []*client

func (f fleet) move(replicas ...*testReplica) {
	for _, p := range f {
		p.move(replicas...)
	}
}

func (f fleet) tally() (sum tally) {
	for _, p := range f {
		p.mu.Lock()
		sum = tally{sum.responses + p.responses, sum.resumes + p.resumes, sum.refusals + p.refusals, sum.ends + p.ends, append(sum.rollbacks, p.rollbacks...)}
		p.mu.Unlock()
	}
	return sum
}

// await waits until check passes for each client, and fails the test if any has gone back.
func (f fleet) await(check func(*client) error) {
	t := f[0].cluster.t
	t.Helper()
	xdstest.Eventually(t, func() (err error) {
		if rollbacks := f.tally().rollbacks; len(rollbacks) > 0 {
			t.Fatal(rollbacks[0])
		}
		for _, p := range f {
			err = errors.Join(err, check(p))
		}
		return err
	})
	if rollbacks := f.tally().rollbacks; len(rollbacks) > 0 {
		t.Fatal(rollbacks[0])
	}
}

func (f fleet) converge() {
	f[0].cluster.t.Helper()
	f.await((*client).current)
}

func (p *client) refused() error {
	if (fleet{p}).tally().refusals == 0 {
		return fmt.Errorf("%s has not been refused", p.name)
	}
	return nil
}
