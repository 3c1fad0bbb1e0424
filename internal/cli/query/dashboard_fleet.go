package query

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
	"github.com/ambit-mesh/ambit/internal/replica/dashboard"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

const (
	// observeEvery paces the port-forwards to the agents.
	observeEvery = 30 * time.Second
	// observedFor is how long their word stands. It lapses only while nobody looks.
	observedFor = observeEvery + 3*ask.StepTimeout
)

// A followedFleet keeps up with a cluster's replicas and agents while somebody looks at the page.
type followedFleet struct {
	// finding guards finder. Only one goroutine uses links.
	finding sync.Mutex
	finder  *locate.Finder
	links   map[string]*link

	// views counts the page's requests.
	views atomic.Uint64

	mu       sync.Mutex
	replicas []dashboard.Replica
	survey   dashboard.Survey
	observed time.Time
}

func (f *followedFleet) current() []dashboard.Replica {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.replicas
}

func (f *followedFleet) surveyed() dashboard.Survey {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.observed) > observedFor {
		return dashboard.Survey{Unlisted: f.survey.Unlisted, Transitions: f.survey.Transitions, Pending: true}
	}
	return f.survey
}

// follow runs until ctx ends. Agents that are slow to answer do not hold up the search for replicas.
func (f *followedFleet) follow(ctx context.Context) {
	var agents sync.WaitGroup
	agents.Go(func() {
		f.observe(ctx)
		f.whileViewed(ctx, observeEvery, f.observe)
	})
	f.whileViewed(ctx, rediscoverEvery, f.findReplicas)
	agents.Wait()
	for _, l := range f.links {
		l.drop(nil)
	}
}

// whileViewed calls do once a period has passed since the last call, and then the page has asked for something.
func (f *followedFleet) whileViewed(ctx context.Context, period time.Duration, do func(context.Context)) {
	for pause.For(ctx, period) {
		for seen := f.views.Load(); f.views.Load() == seen; {
			if !pause.For(ctx, 200*time.Millisecond) {
				return
			}
		}
		do(ctx)
	}
}

// observe asks the agents that "ambit status" would.
func (f *followedFleet) observe(ctx context.Context) {
	q := ask.Querier{Finder: f.finder, Timeout: ask.StepTimeout}
	f.finding.Lock()
	agents := q.Agents(ctx, "")
	f.finding.Unlock()
	asked := agents
	if len(agents) > maxAgentsAsked {
		asked = agentsToAsk(agents, f.nodes(ctx))
	}
	answers := q.Observe(ctx, asked)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.survey.Agents, f.survey.Silent, f.survey.Unasked, f.observed = answers, q.Unreachable, len(agents)-len(asked), time.Now()
}

// nodes returns those that the replicas which answer know of.
func (f *followedFleet) nodes(ctx context.Context) []*ambitv1.Node {
	var answers []status.Answer[*ambitv1.StatusResponse]
	for _, r := range f.current() {
		ctx, cancel := context.WithTimeout(ctx, rediscoverEvery)
		_ = r.Ask(ctx, func(ctx context.Context, c ambitv1.AdminServiceClient) error { // the page shows a failure
			answer, err := c.Status(ctx, &ambitv1.StatusRequest{})
			answers = append(answers, status.Answer[*ambitv1.StatusResponse]{Replica: r.Name, Value: answer})
			return err
		})
		cancel()
	}
	return status.MergeStatus(answers).GetNodes()
}

// findReplicas keeps the last ones if it finds none. Those that are gone then show as not answering.
func (f *followedFleet) findReplicas(ctx context.Context) {
	f.finding.Lock()
	targets, err := f.finder.Replicas(ctx)
	f.finding.Unlock()
	f.mu.Lock()
	f.survey.Unlisted, f.survey.Transitions = err, locate.Transitions(targets)
	f.mu.Unlock()
	if err != nil {
		return
	}
	var replicas []dashboard.Replica
	links := map[string]*link{}
	for _, t := range targets {
		l := f.links[t.Name]
		if delete(f.links, t.Name); l == nil {
			l = &link{}
		}
		l.target.Store(&t) // a pod that was pending may run now
		links[t.Name], replicas = l, append(replicas, dashboard.Replica{Name: t.Name, Ask: l.ask})
	}
	f.mu.Lock()
	f.replicas = replicas
	f.mu.Unlock()
	for _, gone := range f.links {
		gone.drop(nil)
	}
	f.links = links
}

// A link keeps a connection to a replica, and makes another after a failure, without gRPC's backoff.
type link struct {
	target atomic.Pointer[locate.Target]

	mu   sync.Mutex
	conn *locate.Conn
}

func (l *link) ask(ctx context.Context, ask func(context.Context, ambitv1.AdminServiceClient) error) (err error) {
	l.mu.Lock()
	if l.conn == nil {
		l.conn, err = l.target.Load().Connect()
	}
	conn := l.conn
	l.mu.Unlock()
	if err != nil {
		return err
	}
	if err = conn.Ask(ctx, ask); grpcstatus.Code(err) == codes.Unavailable || errors.Is(ctx.Err(), context.DeadlineExceeded) {
		l.drop(conn)
	}
	return err
}

// drop closes a connection if it is still the current one. nil stands for that.
func (l *link) drop(conn *locate.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn != nil && (conn == nil || conn == l.conn) {
		l.conn.Close()
		l.conn = nil
	}
}
