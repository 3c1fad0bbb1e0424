// Package reconcile makes a node's pods match their Enrollments.
//
// Each pod has a goroutine that compares what is wanted with what the kernel and
// ztunnel have, and mends the difference. It runs when something changes and once
// a period; the plugin's requests take the same turn and run the same code. Work
// is never queued, only flagged, so a pod that fails or waits delays no other.
package reconcile

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// serverWait is how long the records of an earlier agent wait for the server's word.
const serverWait = 2 * time.Second

// Options are all required, except as noted.
type Options struct {
	Node              string
	Resync            time.Duration
	Repair            Repair
	ExcludeNamespaces []string
	Kernel            Kernel
	Probes            Probes
	API               APIServer
	Store             Store
	// ZDS is nil in a Reconciler that will only clean up.
	ZDS ZDS
	Log *slog.Logger
}

// A Reconciler is safe for concurrent use.
type Reconciler struct {
	Options
	Counters Counters

	host    host
	events  chan event
	outside outsideRecord
	// heard is closed when the server has first given its whole state.
	heard   chan struct{}
	workers sync.WaitGroup
	// blind logs that listeners cannot be listed.
	blind sync.Once
	// recordsErr says that some record could not be read at the start, so each new pod looks for its own.
	recordsErr error

	mu sync.Mutex
	// pods is keyed by kubelet's UID, which for a static pod is not the API server's.
	pods map[string]*pod
	// running is the context of the pods' goroutines, from when they may start.
	running context.Context
	// connected says that the offers are current, and complete that ztunnel was told all.
	connected, complete bool
}

// New reads what an earlier agent recorded, and changes nothing on the node.
func New(opts Options) *Reconciler {
	r := &Reconciler{
		Options: opts, events: make(chan event, maxEvents),
		host:    host{probes: opts.Probes, claims: map[string][]netip.Addr{}, err: errors.New("the node's pods have not all been examined yet")},
		outside: outsideRecord{changed: make(chan struct{}, 1)},
		heard:   make(chan struct{}), pods: map[string]*pod{},
	}
	r.recall()
	return r
}

// Close releases the namespaces, and leaves everything in place. Nothing else may be running.
func (r *Reconciler) Close() {
	for _, p := range r.pods {
		p.box.release()
	}
	r.Kernel.Host().Close()
}

// Run reconciles until ctx ends.
func (r *Reconciler) Run(ctx context.Context) {
	r.workers.Go(func() { r.sendEvents(ctx) })
	r.workers.Go(func() { r.keepOutside(ctx) })
	r.workers.Go(func() { r.followZtunnels(ctx) })
	select {
	case <-r.heard:
	case <-time.After(serverWait):
	case <-ctx.Done():
	}
	r.mu.Lock()
	r.running = ctx
	for _, p := range r.pods {
		r.start(p)
	}
	r.mu.Unlock()
	r.completeIfKnown()

	ticker := time.NewTicker(r.Resync)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-ticker.C:
			r.mendHost()
			signal(r.outside.changed)
		}
	}
	r.mu.Lock()
	r.running = nil
	r.mu.Unlock()
	r.workers.Wait()
	r.saveOutside()
}

func signal(flag chan struct{}) {
	select {
	case flag <- struct{}{}:
	default:
	}
}

// Offer takes all of the node's Enrollments, from a server that is connected.
func (r *Reconciler) Offer(enrollments []*ambitv1.Enrollment) {
	r.mu.Lock()
	offers := r.byRuntimeUID(enrollments)
	for uid := range offers {
		r.pod(uid)
	}
	for uid, p := range r.pods {
		if p.offer != offers[uid] || !r.connected {
			p.offer = offers[uid]
			signal(p.wake)
		}
	}
	r.connected = true
	if !r.hasHeard() {
		close(r.heard)
	}
	r.mu.Unlock()
	signal(r.outside.changed)
	r.completeIfKnown()
}

// byRuntimeUID needs r.mu. Anyone can write the annotation that makes a mirror, so
// a mirror never takes the place of another pod.
func (r *Reconciler) byRuntimeUID(enrollments []*ambitv1.Enrollment) map[string]*ambitv1.Enrollment {
	offers := make(map[string]*ambitv1.Enrollment, len(enrollments))
	for _, e := range enrollments {
		offers[e.GetUid()] = e
	}
	for _, e := range enrollments {
		uid := e.GetStaticUid()
		if uid == "" || offers[uid] != nil {
			continue
		}
		if p := r.pods[uid]; p != nil {
			if holder := cmp.Or(p.offer, p.view.want); holder != nil && !named(holder, e.GetNamespace(), e.GetName()) {
				continue
			}
		}
		delete(offers, e.GetUid())
		offers[uid] = e
	}
	return offers
}

func named(e *ambitv1.Enrollment, namespace, name string) bool {
	return e.GetNamespace() == namespace && e.GetName() == name
}

func runtimeUID(e *ambitv1.Enrollment) string { return cmp.Or(e.GetStaticUid(), e.GetUid()) }

// Disconnected says that the last Offer may be out of date.
func (r *Reconciler) Disconnected() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.connected = false
}

func (r *Reconciler) hasHeard() bool {
	select {
	case <-r.heard:
		return true
	default:
		return false
	}
}

// pod finds or makes one. It needs r.mu.
func (r *Reconciler) pod(uid string) *pod {
	p := r.pods[uid]
	if p == nil {
		p = &pod{r: r, uid: uid, wake: make(chan struct{}, 1), turn: make(chan struct{}, 1), recordErr: r.recordsErr, warned: map[eventKind]time.Time{}}
		r.pods[uid] = p
		r.start(p)
	}
	return p
}

// start needs r.mu.
func (r *Reconciler) start(p *pod) {
	if ctx := r.running; ctx != nil {
		r.workers.Go(func() { p.run(ctx) })
	}
}

// matching calls test under r.mu.
func (r *Reconciler) matching(test func(*pod) bool) (pods []*pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.pods {
		if test(p) {
			pods = append(pods, p)
		}
	}
	return pods
}

// completeIfKnown lets ztunnel stop the proxies that it was not told about, once
// the server has listed the pods and each has had its first pass since.
func (r *Reconciler) completeIfKnown() {
	r.mu.Lock()
	known := !r.complete && r.running != nil && r.hasHeard()
	for _, p := range r.pods {
		if known = known && p.view.informed; !known {
			break
		}
	}
	r.complete = r.complete || known
	r.mu.Unlock()
	if known {
		r.saveOutside()
		r.ZDS.Complete()
		r.mendHost()
		r.Log.Info("every pod of the node is known")
	}
}

// followZtunnels wakes the pods whose standing with ztunnel has changed.
func (r *Reconciler) followZtunnels(ctx context.Context) {
	for {
		changed := r.ZDS.Changed()
		for _, p := range r.matching(func(p *pod) bool { return p.view.declared != "" && p.view.standing != r.standing(p.view.declared) }) {
			signal(p.wake)
		}
		select {
		case <-changed:
			time.Sleep(10 * time.Millisecond) // a snapshot changes it for every pod
		case <-ctx.Done():
			return
		}
	}
}

// Ready returns nil once every pod is known and the host's rules are in place. It
// does not depend on ztunnel, whose readiness depends on the agent.
func (r *Reconciler) Ready() error {
	if !r.hasHeard() {
		return errors.New("the server has not yet listed the node's pods")
	}
	return r.host.ready()
}

// Observed describes every pod as of its last pass.
func (r *Reconciler) Observed() *ambitv1.ObservedPods {
	ztunnels := r.ZDS.Ztunnels()
	r.mu.Lock()
	out := &ambitv1.ObservedPods{Node: r.Node, Ztunnels: uint32(ztunnels), ServerConnected: r.connected}
	for _, p := range r.pods {
		if e := p.view.want; e != nil {
			out.Pods = append(out.Pods, &ambitv1.ObservedPod{
				Uid: e.GetUid(), Namespace: e.GetNamespace(), Name: e.GetName(), Intended: e.GetMode(),
				State: p.view.state, Detail: p.view.detail,
			})
		}
	}
	r.mu.Unlock()
	slices.SortFunc(out.Pods, func(a, b *ambitv1.ObservedPod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Uid, b.Uid))
	})
	return out
}
