package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/agent/internal/cni"
	"github.com/ambit-mesh/ambit/agent/internal/reconcile"
	"github.com/ambit-mesh/ambit/agent/internal/state"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

const (
	period = 5 * time.Second
	// noPeriod leaves the reconciler with events and retries alone.
	noPeriod = 100000 * time.Hour
	// latency is that of ztunnel's answers and of the server's updates.
	latency = 20 * time.Millisecond
	// moment lets all that an event sets off happen, but nothing that waits a second.
	moment = 10 * latency
	// longTime is many periods, in which something must not happen.
	longTime = 5 * time.Minute

	theHost = "the host"
)

type effect struct {
	what string
	at   time.Time
}

// A node is a Reconciler and all that it acts on, in a synctest bubble.
type node struct {
	t    *testing.T
	opts reconcile.Options
	r    *reconcile.Reconciler
	// stop ends the agent, and does nothing if it has ended.
	stop func()

	mu      sync.Mutex
	effects map[string][]effect

	bootID             string
	host               *namespace
	namespaces         []*namespace
	probes             map[string][]netip.Addr
	procErr, probesErr error

	ztunnel    ztunnelState
	zdsPods    map[string]*zdsPod
	zdsChanged chan struct{}
	// snapshot has the pods that ztunnel had been told of at Complete, and is nil before.
	snapshot []string

	// objects is what the API server has, and listed what the server does.
	objects, listed map[string]*ambitv1.Enrollment
	events          map[string][]string
	apiErr          error
	readDelay       time.Duration
	// writeErr fails a write, and not its rehearsal.
	writeErr error
	// follower is the Reconciler that the server is connected to, if any.
	follower                 *reconcile.Reconciler
	serverDown, serverFrozen bool
	// streaming keeps the server's updates in order.
	streaming sync.Mutex

	records   map[string]*state.Pod
	outside   []state.Name
	recordErr error
}

// run runs a test on a node whose agent has not started.
func run(t *testing.T, test func(*testing.T, *node)) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{
			t: t, stop: func() {}, bootID: "first", host: &namespace{pod: theHost, inode: 1},
			effects: map[string][]effect{}, probes: map[string][]netip.Addr{}, events: map[string][]string{},
			objects: map[string]*ambitv1.Enrollment{}, records: map[string]*state.Pod{},
		}
		n.opts = reconcile.Options{
			Node: "node", Resync: period, Repair: reconcile.RepairInPlace, ExcludeNamespaces: []string{"kube-system"}, Log: slog.New(slog.DiscardHandler),
			Kernel: fakeKernel{n}, Probes: fakeProbes{n}, ZDS: fakeZDS{n}, API: fakeAPI{n}, Store: fakeStore{n},
		}
		defer func() {
			n.stop()
			for _, ns := range n.namespaces {
				if ns.handles != 0 {
					t.Errorf("%d handles on a namespace of %s are still open", ns.handles, ns.pod)
				}
			}
		}()
		test(t, n)
	})
}

func (n *node) lock() (unlock func()) {
	n.mu.Lock()
	return n.mu.Unlock
}

func get[T any](n *node, field *T) T {
	defer n.lock()()
	return *field
}

func set[T any](n *node, field *T, value T) {
	defer n.lock()()
	*field = value
}

// elapse moves the bubble's clock on.
func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// record needs the lock.
func (n *node) record(pod, what string) {
	n.effects[pod] = append(n.effects[pod], effect{what, time.Now()})
}

// start starts an agent, in place of any that runs.
func (n *node) start() {
	n.stop()
	set(n, &n.zdsPods, map[string]*zdsPod{})
	set(n, &n.zdsChanged, make(chan struct{}))
	set(n, &n.snapshot, nil)
	r := reconcile.New(n.opts)
	ctx, cancel := context.WithCancel(n.t.Context())
	var running sync.WaitGroup
	running.Go(func() { r.Run(ctx) })
	n.r, n.stop = r, sync.OnceFunc(func() {
		set(n, &n.follower, nil)
		synctest.Wait()
		cancel()
		running.Wait()
		r.Close()
	})
	set(n, &n.follower, r)
	n.stream()
	elapse(moment)
}

// stream sends the agent what the server has.
func (n *node) stream() {
	n.streaming.Lock()
	defer n.streaming.Unlock()
	unlock := n.lock()
	if !n.serverFrozen {
		n.listed = maps.Clone(n.objects)
	}
	r, down, all := n.follower, n.serverDown, slices.Collect(maps.Values(n.listed))
	unlock()
	if r != nil && down {
		r.Disconnected()
	} else if r != nil {
		r.SetEnrollments(all)
	}
}

// setServer sets serverDown or serverFrozen.
func (n *node) setServer(field *bool, value bool) {
	n.stream()
	set(n, field, value)
	n.stream()
	elapse(moment)
}

func (n *node) setZtunnel(s ztunnelState) {
	unlock := n.lock()
	n.ztunnel = s
	for uid := range n.zdsPods {
		fakeZDS{n}.answer(uid)
	}
	unlock()
	elapse(moment)
}

// editObject needs the lock. An Enrollment never changes once it has been sent.
func (n *node) editObject(name string, edits ...func(*ambitv1.Enrollment)) {
	e := proto.CloneOf(n.objects[name])
	for _, edit := range edits {
		edit(e)
	}
	n.objects[name] = e
	time.AfterFunc(latency, n.stream)
}

func outside(e *ambitv1.Enrollment) { e.Mode, e.Redirect = ambitv1.Enrollment_NONE, nil }

func ambient(e *ambitv1.Enrollment) {
	e.Mode, e.Redirect = ambitv1.Enrollment_AMBIENT, &ambitv1.Enrollment_Ambient{Ambient: &ambitv1.AmbientRedirect{}}
}

func sidecar(e *ambitv1.Enrollment) {
	e.Mode, e.Redirect = ambitv1.Enrollment_SIDECAR, &ambitv1.Enrollment_Sidecar{Sidecar: &ambitv1.SidecarRedirect{}}
}

func refused(e *ambitv1.Enrollment) {
	e.Mode, e.Redirect, e.Reason = ambitv1.Enrollment_REFUSED, nil, "its runtime is sandboxed"
}

func annotated(value string) func(*ambitv1.Enrollment) {
	return func(e *ambitv1.Enrollment) { e.Redirection = value }
}

// A pod has its latest sandbox, if any.
type pod struct {
	*namespace
	n    *node
	name string
}

// schedule creates a pod's object.
func (n *node) schedule(name string, edits ...func(*ambitv1.Enrollment)) *pod {
	unlock := n.lock()
	n.objects[name] = &ambitv1.Enrollment{Uid: name, Name: name, Namespace: "shop"}
	unlock()
	return (&pod{n: n, name: name}).edit(edits...)
}

func (p *pod) edit(edits ...func(*ambitv1.Enrollment)) *pod {
	unlock := p.n.lock()
	p.n.editObject(p.name, edits...)
	unlock()
	elapse(moment)
	return p
}

func (p *pod) deleteObject() {
	unlock := p.n.lock()
	delete(p.n.objects, p.name)
	unlock()
	p.n.stream()
	elapse(moment)
}

// newSandbox does what the runtime and the primary CNI do before our plugin runs.
func (p *pod) newSandbox() *pod {
	defer p.n.lock()()
	id := len(p.n.namespaces) + 2
	p.namespace = &namespace{pod: p.name, inode: uint64(id), cookie: uint64(id), ip: netip.AddrFrom4([4]byte{10, 0, 0, byte(id)})}
	p.n.namespaces = append(p.n.namespaces, p.namespace)
	return p
}

func (p *pod) reportIP() *pod {
	return p.edit(func(e *ambitv1.Enrollment) { e.Ips = []string{p.ip.String()} })
}

// startWithoutPlugin starts the pod as if our plugin were not in the chain.
func (p *pod) startWithoutPlugin() *pod { return p.newSandbox().reportIP() }

// call is the plugin's request about the pod's latest sandbox.
func (p *pod) call(command cni.Command) error {
	ctx, cancel := context.WithTimeout(p.n.t.Context(), cni.Timeout)
	defer cancel()
	return p.n.r.Handle(ctx, cni.Request{
		Command: command, Network: "pods", Attachment: p.attachment(), Netns: p.path(),
		Namespace: "shop", Name: p.name, UID: p.name, IPs: []netip.Addr{p.ip},
	})
}

func (p *pod) attachment() cni.Attachment {
	return cni.Attachment{ContainerID: fmt.Sprint("container-", p.cookie), Interface: "eth0"}
}

func (p *pod) mustCall(command cni.Command) {
	p.n.t.Helper()
	if err := p.call(command); err != nil {
		p.n.t.Fatalf("%s of %s: %v", command, p.name, err)
	}
}

// start starts the pod through the plugin, and discards the effects so far.
func (p *pod) start() *pod {
	p.n.t.Helper()
	p.newSandbox().mustCall(cni.Add)
	p.reportIP().takeEffects()
	return p
}

// wantAddToFail also removes the sandbox, as the runtime then does. It reports whether the error is a refusal.
func (p *pod) wantAddToFail(text string) bool {
	p.n.t.Helper()
	err := p.newSandbox().call(cni.Add)
	wantError(p.n.t, err, text)
	p.mustCall(cni.Del)
	set(p.n, &p.gone, true)
	_, refusal := errors.AsType[cni.Refusal](err)
	return refusal
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func (p *pod) takeEffects() []effect {
	defer p.n.lock()()
	effects := p.n.effects[p.name]
	delete(p.n.effects, p.name)
	return effects
}

// wantEffects checks all the effects on the pod since the last check, in order, and returns them.
func (p *pod) wantEffects(want ...string) []effect {
	p.n.t.Helper()
	effects := p.takeEffects()
	var got []string
	for _, e := range effects {
		got = append(got, e.what)
	}
	if !slices.Equal(got, want) {
		p.n.t.Fatalf("the effects on %s are\n%q, want\n%q", p.name, got, want)
	}
	return effects
}

// wantGap checks the time from one effect to the next.
func wantGap(t *testing.T, effects []effect, i int, want time.Duration) {
	t.Helper()
	if got := effects[i+1].at.Sub(effects[i].at); got != want {
		t.Errorf("%q comes %v after %q, want %v", effects[i+1].what, got, effects[i].what, want)
	}
}

// wantState checks a pod's mode and state, as in "AMBIENT CAPTURED", or "" if it is not listed.
func (p *pod) wantState(want string) {
	p.n.t.Helper()
	got, detail := "", ""
	for _, o := range p.n.r.Observed().GetPods() {
		if o.GetName() == p.name {
			got, detail = fmt.Sprint(o.GetIntended(), " ", o.GetState()), o.GetDetail()
		}
	}
	if got != want {
		p.n.t.Fatalf("%s is %q (%s), want %q", p.name, got, detail, want)
	}
}

// wantEvents checks the reasons of all the pod's Events.
func (p *pod) wantEvents(want ...string) {
	p.n.t.Helper()
	synctest.Wait()
	defer p.n.lock()()
	if got := p.n.events[p.name]; !slices.Equal(got, want) {
		p.n.t.Errorf("the Events of %s are %q, want %q", p.name, got, want)
	}
}

func (p *pod) storedRecord() *state.Pod {
	defer p.n.lock()()
	return p.n.records[p.name]
}

// wantOutside checks the stored list of pods that may start while the agent is down.
func (n *node) wantOutside(want ...string) {
	n.t.Helper()
	var got []string
	for _, name := range get(n, &n.outside) {
		got = append(got, name.Name)
	}
	if !slices.Equal(got, want) {
		n.t.Errorf("the pods stored as outside the mesh are %q, want %q", got, want)
	}
}

// wantSnapshot checks that ztunnel has been told that these are all the pods.
func (n *node) wantSnapshot(want ...string) {
	n.t.Helper()
	if got := get(n, &n.snapshot); got == nil || !slices.Equal(got, want) {
		n.t.Errorf("the ZDS snapshot is %#v, want %q", got, want)
	}
}

func wantCount(t *testing.T, counter *atomic.Int64, want int64) {
	t.Helper()
	if got := counter.Load(); got != want {
		t.Errorf("the counter is %d, want %d", got, want)
	}
}
