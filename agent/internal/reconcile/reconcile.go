// Package reconcile makes a node's pods match their Enrollments.
//
// Each pod has a goroutine that syncs it: it compares the pod's desired Enrollment
// with what the kernel and ztunnel have, and corrects the difference. A sync runs on
// every change and once a period (Options.Resync). The CNI plugin's requests take the
// same per-pod lock and run the same code. There is no shared work queue, so a pod that
// fails or waits delays no other.
//
// "The server" is the ambit server, which streams the Enrollments; Kubernetes' is
// always "the API server". A "record" is what the agent stores of a pod on the node.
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

	"github.com/ambit-mesh/ambit/internal/base/pause"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// startupWait is how long a new agent waits for the server before it acts on its records alone.
const startupWait = 2 * time.Second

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
	// ZDS is used only once Run has been called.
	ZDS ZDS
	Log *slog.Logger
}

// A Reconciler is safe for concurrent use.
type Reconciler struct {
	Options
	Counters Counters

	host    host
	events  chan event
	outside outsideList
	// serverListed is closed when the server has first listed the node's pods.
	serverListed    chan struct{}
	workers         sync.WaitGroup
	warnNoListeners sync.Once
	// recordsErr says that some record could not be read at the start, so each new pod looks for its own.
	recordsErr error

	mu sync.Mutex
	// pods is keyed by kubelet's UID, which for a static pod is not the API server's.
	pods map[string]*pod
	// running is the context of the pods' goroutines, or nil while they may not start.
	running context.Context
	// connected says that the Enrollments are current, and complete that ztunnel has the whole list.
	connected, complete bool
}

// New reads what an earlier agent recorded, and changes nothing on the node.
func New(opts Options) *Reconciler {
	r := &Reconciler{
		Options: opts, events: make(chan event, maxEvents),
		host:         host{probes: opts.Probes, podIPs: map[string][]netip.Addr{}, err: errors.New("the node's pods have not all been examined yet")},
		outside:      outsideList{changed: make(chan struct{}, 1)},
		serverListed: make(chan struct{}), pods: map[string]*pod{},
	}
	r.loadRecords()
	return r
}

// Close releases the namespaces, and leaves everything in place. Nothing else may be running.
func (r *Reconciler) Close() {
	for _, p := range r.pods {
		p.sandbox.release()
	}
	r.Kernel.Host().Close()
}

// Run reconciles until ctx ends.
func (r *Reconciler) Run(ctx context.Context) {
	r.workers.Go(func() { r.sendEvents(ctx) })
	r.workers.Go(func() { r.saveOutsideOnChange(ctx) })
	r.workers.Go(func() { r.followZtunnels(ctx) })
	select {
	case <-r.serverListed:
	case <-time.After(startupWait):
	case <-ctx.Done():
	}
	r.mu.Lock()
	r.running = ctx
	for _, p := range r.pods {
		r.start(p)
	}
	r.mu.Unlock()
	r.completeIfKnown()

	r.workers.Go(func() { r.wakeEachPeriod(ctx) })
	for pause.For(ctx, r.Resync) {
		r.syncHost()
		notify(r.outside.changed)
	}
	r.mu.Lock()
	r.running = nil
	r.mu.Unlock()
	r.workers.Wait()
	r.saveOutside()
}

// wakeEachPeriod wakes all pods together. Waking the process costs more than syncing
// a pod that has not changed, and pods without a sandbox then share one scan of /proc.
func (r *Reconciler) wakeEachPeriod(ctx context.Context) {
	for pause.For(ctx, r.Resync) {
		for _, p := range r.matching(func(*pod) bool { return true }) {
			notify(p.wake)
		}
	}
}

// notify wakes the reader of a channel with room for one, and never blocks.
func notify(flag chan struct{}) {
	select {
	case flag <- struct{}{}:
	default:
	}
}

// SetEnrollments takes all of the node's Enrollments, from a server that is connected.
func (r *Reconciler) SetEnrollments(enrollments []*ambitv1.Enrollment) {
	r.mu.Lock()
	if !r.serverHasListed() {
		close(r.serverListed) // before any pod wakes, so that its sync counts as examined
	}
	byUID := r.byRuntimeUID(enrollments)
	for uid := range byUID {
		r.pod(uid)
	}
	for uid, p := range r.pods {
		if p.fromServer != byUID[uid] || !r.connected {
			p.fromServer = byUID[uid]
			notify(p.wake)
		}
	}
	r.connected = true
	r.mu.Unlock()
	notify(r.outside.changed)
	r.completeIfKnown()
}

// byRuntimeUID keys Enrollments by kubelet's UID. Anyone can annotate a pod as a mirror
// pod, so a mirror pod never displaces another pod. The caller holds r.mu.
func (r *Reconciler) byRuntimeUID(enrollments []*ambitv1.Enrollment) map[string]*ambitv1.Enrollment {
	byUID := make(map[string]*ambitv1.Enrollment, len(enrollments))
	for _, e := range enrollments {
		byUID[e.GetUid()] = e
	}
	for _, e := range enrollments {
		uid := e.GetStaticUid()
		if uid == "" || byUID[uid] != nil {
			continue
		}
		if p := r.pods[uid]; p != nil {
			if holder := cmp.Or(p.fromServer, p.summary.desired); holder != nil && !named(holder, e.GetNamespace(), e.GetName()) {
				continue
			}
		}
		delete(byUID, e.GetUid())
		byUID[uid] = e
	}
	return byUID
}

func named(e *ambitv1.Enrollment, namespace, name string) bool {
	return e.GetNamespace() == namespace && e.GetName() == name
}

func runtimeUID(e *ambitv1.Enrollment) string { return cmp.Or(e.GetStaticUid(), e.GetUid()) }

// Disconnected says that the Enrollments may be out of date.
func (r *Reconciler) Disconnected() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.connected = false
}

func (r *Reconciler) serverHasListed() bool {
	select {
	case <-r.serverListed:
		return true
	default:
		return false
	}
}

// pod finds or creates a pod. The caller holds r.mu.
func (r *Reconciler) pod(uid string) *pod {
	p := r.pods[uid]
	if p == nil {
		p = &pod{r: r, uid: uid, wake: make(chan struct{}, 1), busy: make(chan struct{}, 1), recordErr: r.recordsErr, warned: map[eventKind]time.Time{}}
		r.pods[uid] = p
		r.start(p)
	}
	return p
}

// start runs the pod's goroutine, if Run has begun. The caller holds r.mu.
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
// the server has listed the pods and each has been synced since.
func (r *Reconciler) completeIfKnown() {
	r.mu.Lock()
	known := !r.complete && r.running != nil && r.serverHasListed()
	for _, p := range r.pods {
		if known = known && p.summary.examined; !known {
			break
		}
	}
	r.complete = r.complete || known
	r.mu.Unlock()
	if known {
		r.saveOutside()
		r.ZDS.Complete()
		r.syncHost()
		r.Log.Info("every pod of the node is known")
	}
}

// followZtunnels wakes the pods for which ztunnel's answer has changed.
func (r *Reconciler) followZtunnels(ctx context.Context) {
	for {
		changed := r.ZDS.Changed()
		for _, p := range r.matching(func(p *pod) bool { return p.summary.zdsUID != "" && p.summary.ack != r.ack(p.summary.zdsUID) }) {
			notify(p.wake)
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
	if !r.serverHasListed() {
		return errors.New("the server has not yet listed the node's pods")
	}
	return r.host.ready()
}

// Observed describes every pod as of its last sync.
func (r *Reconciler) Observed() *ambitv1.ObservedPods {
	ztunnels := r.ZDS.Ztunnels()
	r.mu.Lock()
	out := &ambitv1.ObservedPods{Node: r.Node, Ztunnels: uint32(ztunnels), ServerConnected: r.connected}
	for _, p := range r.pods {
		if e := p.summary.desired; e != nil {
			out.Pods = append(out.Pods, &ambitv1.ObservedPod{
				Uid: e.GetUid(), Namespace: e.GetNamespace(), Name: e.GetName(), Intended: e.GetMode(),
				State: p.summary.state, Detail: p.summary.detail,
			})
		}
	}
	r.mu.Unlock()
	slices.SortFunc(out.Pods, func(a, b *ambitv1.ObservedPod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Uid, b.Uid))
	})
	return out
}
