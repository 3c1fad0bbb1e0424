package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/agent/internal/capture"
	"github.com/ambit-mesh/ambit/agent/internal/kube"
	"github.com/ambit-mesh/ambit/agent/internal/reconcile"
	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
	"github.com/ambit-mesh/ambit/agent/internal/state"
	"github.com/ambit-mesh/ambit/agent/internal/zds"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// The fakes are views of one node, under its lock. Each records what it changes
// as an effect on a pod. A pod's UID is its name.

// A namespace is a sandbox as the kernel has it.
type namespace struct {
	pod           string
	inode, cookie uint64
	ip            netip.Addr
	// gone says that neither its path nor a process leads to it.
	gone    bool
	handles int

	// rules is nil if it has none of ours.
	rules    *ambitv1.Enrollment
	damaged  bool
	applyErr error
	istio    capture.Istio
	// listening says that its proxy does, and portTaken that none can.
	listening, portTaken bool
	use                  capture.Use
}

func (ns *namespace) path() string { return fmt.Sprint("/run/netns/", ns.cookie) }

type fakeKernel struct{ *node }

func (k fakeKernel) BootID() string        { return k.bootID }
func (k fakeKernel) Host() reconcile.Netns { return &handle{node: k.node, ns: k.host} }

func (k fakeKernel) Open(path string) (reconcile.Netns, error) {
	return k.open(fs.ErrNotExist, func(ns *namespace) bool { return ns.path() == path })
}

func (k fakeKernel) Find(uid string, ips []netip.Addr, _ time.Time) (reconcile.Netns, error) {
	if err := get(k.node, &k.procErr); err != nil {
		return nil, err
	}
	return k.open(sandbox.ErrNotFound, func(ns *namespace) bool { return ns.pod == uid && (len(ips) == 0 || slices.Contains(ips, ns.ip)) })
}

func (k fakeKernel) open(notFound error, matches func(*namespace) bool) (reconcile.Netns, error) {
	defer k.lock()()
	for _, ns := range k.namespaces {
		if !ns.gone && matches(ns) {
			ns.handles++
			return &handle{node: k.node, ns: ns}, nil
		}
	}
	return nil, notFound
}

type handle struct {
	zds.Netns // for Dup, which only the real ZDS server calls
	*node
	ns *namespace
}

func (h *handle) ID() sandbox.ID          { return sandbox.ID{Inode: h.ns.inode} }
func (h *handle) Cookie() (uint64, error) { return h.ns.cookie, nil }

func (h *handle) Close() error {
	defer h.lock()()
	h.ns.handles--
	return nil
}

func (h *handle) Addrs() ([]netip.Addr, error) {
	if get(h.node, &h.ns.gone) {
		return nil, nil
	}
	return []netip.Addr{h.ns.ip}, nil
}

func (h *handle) Listening(...uint16) (bool, error) { return get(h.node, &h.ns.listening), nil }
func (h *handle) Applied() (bool, error)            { return get(h.node, &h.ns.rules) != nil, nil }
func (h *handle) FindIstio() (capture.Istio, error) { return get(h.node, &h.ns.istio), nil }

func rulesFor(r *ambitv1.Enrollment) *ambitv1.Enrollment {
	if r.GetAmbient() != nil {
		return &ambitv1.Enrollment{Redirect: &ambitv1.Enrollment_Ambient{Ambient: r.GetAmbient()}}
	}
	return &ambitv1.Enrollment{Redirect: &ambitv1.Enrollment_Sidecar{Sidecar: r.GetSidecar()}}
}

func (h *handle) Apply(r *ambitv1.Enrollment) error {
	defer h.lock()()
	if h.ns.applyErr != nil {
		h.record(h.ns.pod, "write rules fails")
		return h.ns.applyErr
	}
	h.ns.rules, h.ns.damaged = rulesFor(r), false
	if r.GetAmbient().GetBypassInboundCapture() {
		h.record(h.ns.pod, "open inbound")
	} else {
		h.record(h.ns.pod, "write rules")
	}
	return nil
}

// drainRules stands for the rules of a draining pod.
var drainRules = &ambitv1.Enrollment{}

func (h *handle) Drain() (capture.Use, error) {
	defer h.lock()()
	if h.ns.rules != drainRules {
		h.ns.rules = drainRules
		h.record(h.ns.pod, "drain")
	}
	return h.ns.use, nil
}

func (h *handle) Check(r *ambitv1.Enrollment) (string, error) {
	defer h.lock()()
	if h.ns.damaged || !proto.Equal(h.ns.rules, rulesFor(r)) {
		return "a rule differs", nil
	}
	return "", nil
}

func (h *handle) Remove() error {
	defer h.lock()()
	h.ns.rules = nil
	h.record(h.ns.pod, "remove rules")
	return nil
}

func (h *handle) RemoveIstio() (capture.Istio, error) {
	defer h.lock()()
	if len(h.ns.istio.Nftables) > 0 {
		h.ns.istio.Nftables = nil
		h.record(h.ns.pod, "remove Istio's rules")
	}
	return h.ns.istio, nil
}

type fakeProbes struct{ *node }

func (p fakeProbes) Set(uid string, ips []netip.Addr) error {
	defer p.lock()()
	switch {
	case p.probesErr != nil:
		return p.probesErr
	case slices.Equal(p.probes[uid], ips):
	case len(ips) == 0:
		delete(p.probes, uid)
		p.record(uid, "remove probe rule")
	default:
		p.probes[uid] = ips
		p.record(uid, "add probe rule")
	}
	return nil
}

func (p fakeProbes) Sync(pods map[string][]netip.Addr) (bool, error) {
	defer p.lock()()
	if p.probesErr != nil {
		return false, p.probesErr
	}
	changed := !maps.EqualFunc(p.probes, pods, slices.Equal)
	p.probes = maps.Clone(pods)
	return changed, nil
}

func (p fakeProbes) Remove() error {
	defer p.lock()()
	p.record(theHost, "remove probe table")
	return nil
}

type ztunnelState int

const (
	acking ztunnelState = iota
	absent
	silent
	refusing
)

// A zdsPod has no namespace if it is only kept.
type zdsPod struct {
	ns    *namespace
	acked bool
}

type fakeZDS struct{ *node }

func (z fakeZDS) Set(pod zds.Pod, netns zds.Netns) error {
	defer z.lock()()
	p, effect := &zdsPod{}, "ZDS keep"
	if netns != nil {
		p.ns, effect = netns.(*handle).ns, "ZDS add"
	}
	if old := z.zdsPods[pod.UID]; old == nil || old.ns != p.ns {
		z.zdsPods[pod.UID] = p
		z.record(pod.UID, effect)
		z.answer(pod.UID)
	}
	return nil
}

// answer has ztunnel start the pod's proxy, a little later. The caller holds the lock.
func (z fakeZDS) answer(uid string) {
	p := z.zdsPods[uid]
	p.acked = false
	time.AfterFunc(latency, func() {
		defer z.lock()()
		if z.ztunnel == acking && z.zdsPods[uid] == p && p.ns != nil && !p.acked {
			p.acked, p.ns.listening = true, !p.ns.portTaken
			z.record(uid, "ztunnel ACKs")
		}
		close(z.zdsChanged)
		z.zdsChanged = make(chan struct{})
	})
}

func (z fakeZDS) Delete(uid string) {
	defer z.lock()()
	delete(z.zdsPods, uid)
	z.record(uid, "ZDS delete")
}

// Resend does nothing, as for a ztunnel that still lists the proxy.
func (z fakeZDS) Resend(uid string) {
	defer z.lock()()
	z.record(uid, "ZDS resend")
}

func (z fakeZDS) Restart(uid string) {
	defer z.lock()()
	z.record(uid, "ZDS restart")
	z.zdsPods[uid].ns.listening = !z.zdsPods[uid].ns.portTaken
}

func (z fakeZDS) Complete() {
	defer z.lock()()
	z.snapshot = append([]string{}, slices.Sorted(maps.Keys(z.zdsPods))...)
}

func (z fakeZDS) Status(uid string) zds.Status {
	defer z.lock()()
	switch p := z.zdsPods[uid]; {
	case p == nil:
		return zds.Status{Err: zds.ErrUnknownPod}
	case p.ns == nil:
		return zds.Status{Err: zds.ErrNoNetns}
	case z.ztunnel == absent:
		return zds.Status{Err: zds.ErrNoZtunnel}
	case z.ztunnel == refusing:
		return zds.Status{Refused: 1, Err: errors.New("ztunnel refused the pod")}
	case p.acked:
		return zds.Status{Acked: 1}
	}
	return zds.Status{Err: zds.ErrNoAnswer}
}

func (z fakeZDS) Wait(ctx context.Context, uid string) {
	for changed := z.Changed(); ctx.Err() == nil && errors.Is(z.Status(uid).Err, zds.ErrNoAnswer); changed = z.Changed() {
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (z fakeZDS) Ztunnels() int {
	if get(z.node, &z.ztunnel) == absent {
		return 0
	}
	return 1
}

func (z fakeZDS) Changed() <-chan struct{} { return get(z.node, &z.zdsChanged) }

var errAPIDown = kube.ErrUnreachable

type fakeAPI struct{ *node }

func (a fakeAPI) Decide(ctx context.Context, _, name, _ string) (*ambitv1.Enrollment, error) {
	if !pause.For(ctx, get(a.node, &a.readDelay)) {
		return nil, ctx.Err()
	}
	defer a.lock()()
	switch {
	case a.apiErr != nil:
		return nil, a.apiErr
	case a.objects[name] == nil:
		return nil, kube.ErrGone
	}
	return proto.CloneOf(a.objects[name]), nil
}

// write records an effect, and applies it to the pod's object.
func (a fakeAPI) write(e *ambitv1.Enrollment, effect string, edit func(*ambitv1.Enrollment)) error {
	defer a.lock()()
	switch {
	case errors.Is(a.apiErr, errAPIDown):
		return a.apiErr
	case a.writeErr != nil:
		return a.writeErr
	case a.objects[e.GetName()].GetUid() != e.GetUid():
		a.record(e.GetName(), effect+" finds no pod")
		return kube.ErrGone
	}
	a.record(e.GetName(), effect)
	a.editObject(e.GetName(), edit)
	return nil
}

func (a fakeAPI) Annotate(_ context.Context, e *ambitv1.Enrollment, value string) error {
	effect := "annotate " + value
	if value == "" {
		effect = "remove annotation"
	}
	return a.write(e, effect, annotated(value))
}

func (a fakeAPI) MayUnannotate(context.Context, *ambitv1.Enrollment) error {
	if err := get(a.node, &a.apiErr); errors.Is(err, errAPIDown) {
		return err
	}
	return nil
}

func (a fakeAPI) LabelUninitialized(_ context.Context, e *ambitv1.Enrollment) error {
	return a.write(e, "label", func(*ambitv1.Enrollment) {})
}

func (a fakeAPI) Delete(_ context.Context, e *ambitv1.Enrollment) error {
	return a.write(e, "delete pod", func(*ambitv1.Enrollment) {})
}

// Warn records no effect, because Events are sent in no fixed order with the rest.
func (a fakeAPI) Warn(_ context.Context, e *ambitv1.Enrollment, reason, _ string) error {
	defer a.lock()()
	if errors.Is(a.apiErr, errAPIDown) {
		return a.apiErr
	}
	a.events[e.GetName()] = append(a.events[e.GetName()], reason)
	return nil
}

type fakeStore struct{ *node }

func (s fakeStore) Recorded() ([]string, error) {
	defer s.lock()()
	return slices.Collect(maps.Keys(s.records)), nil
}

func (s fakeStore) Pod(uid string) (*state.Pod, error) {
	defer s.lock()()
	if s.recordErr != nil && s.records[uid] != nil {
		return nil, s.recordErr
	}
	return s.records[uid], nil
}

func (s fakeStore) SavePod(p state.Pod) error {
	defer s.lock()()
	s.records[p.UID] = &p
	return nil
}

func (s fakeStore) RemovePod(uid string) error {
	defer s.lock()()
	delete(s.records, uid)
	return nil
}

func (s fakeStore) Outside() ([]state.Name, error) {
	defer s.lock()()
	if s.recordErr != nil {
		return nil, s.recordErr
	}
	return s.outside, nil
}

func (s fakeStore) SaveOutside(names []state.Name) error {
	set(s.node, &s.outside, names)
	return nil
}

func (s fakeStore) RemoveShared() error { return s.SaveOutside(nil) }
