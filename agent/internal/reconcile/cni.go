package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ambit-mesh/ambit/agent/internal/cni"
	"github.com/ambit-mesh/ambit/agent/internal/kube"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// Handle answers the plugin. An error that is not a [cni.Refusal] means "not yet".
func (r *Reconciler) Handle(ctx context.Context, req cni.Request) error {
	switch req.Command {
	case cni.Add:
		err := r.admit(ctx, req)
		switch _, refusal := errors.AsType[cni.Refusal](err); {
		case err == nil:
			r.Counters.Started.Add(1)
			return nil
		case refusal:
			r.Counters.Refused.Add(1)
		default:
			r.Counters.Delayed.Add(1)
		}
		r.Log.Warn("a pod cannot start", "namespace", req.Namespace, "pod", req.Name, "reason", err)
		return err
	case cni.Check:
		return r.check(ctx, req)
	case cni.Del:
		return r.delete(ctx, req)
	case cni.GC:
		valid := make(map[string]bool, len(req.Valid))
		for _, a := range req.Valid {
			valid[a.ContainerID] = true
		}
		return r.releaseSandboxes(ctx, func(p *pod) bool {
			s := p.summary.sandbox
			return s.ContainerID != "" && s.Network == req.Network && !valid[s.ContainerID]
		})
	}
	return fmt.Errorf("the agent does not know the operation %q", req.Command)
}

// admit returns nil if the sandbox is captured and annotated, or need not be.
func (r *Reconciler) admit(ctx context.Context, req cni.Request) error {
	if slices.Contains(r.ExcludeNamespaces, req.Namespace) {
		return nil
	}
	p, err := r.resolve(ctx, req)
	if err != nil {
		return err
	}
	defer p.unlock()
	if p.unverified() {
		return p.delayAdd()
	}
	mode := p.desired.GetMode()
	if mode == refused {
		notify(p.wake)
		return cni.Refusal(p.desired.GetReason())
	}
	if err := p.attach(req); err != nil && mode != none {
		notify(p.wake)
		return err
	}
	switch res := p.reconcileForPlugin(ctx); {
	case mode == none:
		r.saveOutside()
		return nil
	case res.err != nil:
		return res.err
	case res.state != captured:
		return errors.New(res.detail)
	}
	return nil
}

// check fails only for a mesh pod that is known to be uncaptured. CRI-O takes a failure
// for a sandbox with no IP, and kubelet then restarts the pod.
func (r *Reconciler) check(ctx context.Context, req cni.Request) error {
	if slices.Contains(r.ExcludeNamespaces, req.Namespace) {
		return nil
	}
	p, err := r.resolve(ctx, req)
	if err != nil {
		r.Log.Warn("cannot check a pod", "namespace", req.Namespace, "pod", req.Name, "reason", err)
		return nil
	}
	defer p.unlock()
	res := p.reconcileForPlugin(ctx)
	switch sb := p.sandbox; {
	case p.desired.GetMode() == none:
		r.saveOutside()
	case sb != nil && sb.ContainerID != "" && sb.ContainerID != req.ContainerID:
		return errors.New("the pod has another sandbox by now")
	case sb == nil && !p.endedAt.IsZero():
		return errors.New(res.detail)
	case res.state == captured || res.state == waiting || !r.lacksRules(req.Netns):
	case p.desired.GetMode() == refused:
		return cni.Refusal(p.desired.GetReason())
	default:
		return errors.Join(res.err, errors.New(cmp.Or(res.detail, "it has no capture rules")))
	}
	return nil
}

// lacksRules is false when in doubt.
func (r *Reconciler) lacksRules(path string) bool {
	ns, err := r.Kernel.Open(path)
	if err != nil {
		return false
	}
	defer ns.Close()
	ours, err := ns.Applied()
	if ours || err != nil {
		return false
	}
	istio, err := ns.FindIstio()
	return err == nil && !istio.Present()
}

func (p *pod) reconcileForPlugin(ctx context.Context) result {
	res := p.reconcile(ctx)
	if p.sandbox != nil {
		p.sandbox.starting = false
	}
	p.publish(res, false)
	if res.err != nil || res.requeueAfter > 0 {
		notify(p.wake)
	}
	return res
}

// resolve returns the request's pod, locked. Its desired Enrollment is the server's, if that
// is connected and needs no verifying; or else the API server's; or else the last known.
func (r *Reconciler) resolve(ctx context.Context, req cni.Request) (*pod, error) {
	var known, read *ambitv1.Enrollment
	var current, hasFallback bool
	r.mu.Lock()
	if p := r.pods[req.UID]; p != nil {
		if e := cmp.Or(p.fromServer, p.summary.desired); named(e, req.Namespace, req.Name) {
			known, current = e, r.connected && p.fromServer != nil && !r.mustVerify(e) || req.Command == cni.Check
			// A slow API server is no reason to start a pod uncaptured.
			hasFallback = !r.mustVerify(e) || e.GetMode() != none && !p.summary.unverified && p.summary.desired != nil && p.summary.desired.GetMode() == e.GetMode()
		}
	}
	r.mu.Unlock()
	var readErr error
	if !current {
		read, readErr = r.decide(ctx, req.Namespace, req.Name, req.UID, hasFallback)
		if readErr != nil && (known == nil || errors.Is(readErr, kube.ErrGone) && known.GetStaticUid() == "") {
			return nil, fmt.Errorf("the ambit server has not said whether it is in the mesh: %w", readErr)
		}
	}
	p, err := r.lockPod(ctx, cmp.Or(req.UID, runtimeUID(read)))
	if err != nil {
		return nil, err
	}
	p.prepare(ctx, read, known)
	if readErr != nil {
		p.readFailed(readErr)
	}
	return p, nil
}

// lockPod finds or creates a pod, again if its own goroutine has just forgotten it.
func (r *Reconciler) lockPod(ctx context.Context, uid string) (*pod, error) {
	for {
		r.mu.Lock()
		p := r.pod(uid)
		r.mu.Unlock()
		if err := p.lock(ctx); err != nil {
			return nil, err
		}
		if !p.forgotten {
			return p, nil
		}
		p.unlock()
	}
}

func (p *pod) prepare(ctx context.Context, read, known *ambitv1.Enrollment) {
	p.r.mu.Lock()
	fromServer := p.fromServer
	p.r.mu.Unlock()
	p.retryRecord()
	switch {
	case read != nil:
		p.useDecision(read, fromServer)
	case fromServer != nil:
		p.updateDesired(ctx)
	}
	p.desired = cmp.Or(p.desired, known)
}

// decide asks the API server. It waits only briefly if there is an answer to fall back on.
func (r *Reconciler) decide(ctx context.Context, namespace, name, uid string, hasFallback bool) (*ambitv1.Enrollment, error) {
	if hasFallback {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, fallbackTimeout)
		defer cancel()
	}
	r.Counters.APIDecisions.Add(1)
	return r.API.Decide(ctx, namespace, name, uid)
}

// attach makes the request's sandbox the pod's.
func (p *pod) attach(req cni.Request) error {
	ns, err := p.r.Kernel.Open(req.Netns)
	if err != nil {
		return err
	}
	sb, err := p.r.newSandbox(ns, req.IPs)
	if err != nil {
		return err
	}
	if p.sandboxAlive() && p.sandbox.Inode == sb.Inode && (p.sandbox.ContainerID == "" || p.sandbox.ContainerID == req.ContainerID) {
		sb.release() // a repeated ADD, or one for a further interface
	} else {
		p.replaceSandbox(sb)
	}
	if sb = p.sandbox; sb.ContainerID == "" {
		sb.Network, sb.ContainerID, sb.Interface, sb.Path = req.Network, req.ContainerID, req.Interface, req.Netns
	}
	sb.starting = true
	return nil
}

// delete releases only the sandbox that is named, so a late DEL harms no successor.
func (r *Reconciler) delete(ctx context.Context, req cni.Request) error {
	var inode uint64
	if ns, err := r.Kernel.Open(req.Netns); err == nil {
		inode = ns.ID().Inode
		defer ns.Close()
	}
	return r.releaseSandboxes(ctx, func(p *pod) bool {
		if s := p.summary.sandbox; s.ContainerID != "" {
			return s.ContainerID == req.ContainerID && s.Interface == req.Interface
		}
		return p.uid == req.UID && inode != 0 && p.summary.sandbox.Inode == inode
	})
}

func (r *Reconciler) releaseSandboxes(ctx context.Context, hasEnded func(*pod) bool) error {
	for _, p := range r.matching(hasEnded) {
		if err := p.lock(ctx); err != nil {
			return err
		}
		r.mu.Lock()
		still := hasEnded(p)
		r.mu.Unlock()
		if still && p.sandbox != nil {
			p.retireSandbox()
			p.save()
			p.publish(result{state: notCaptured, detail: "its sandbox has ended"}, false)
			notify(p.wake)
		}
		p.unlock()
	}
	return nil
}
