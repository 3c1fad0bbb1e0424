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
		r.Log.Warn("holding a pod back", "namespace", req.Namespace, "pod", req.Name, "reason", err)
		return err
	case cni.Check:
		return r.admit(ctx, req)
	case cni.Del:
		return r.delete(ctx, req)
	case cni.GC:
		return r.endAll(ctx, func(p *pod) bool {
			s := p.view.sandbox
			return s.ContainerID != "" && s.Network == req.Network &&
				!slices.ContainsFunc(req.Valid, func(a cni.Attachment) bool { return a.ContainerID == s.ContainerID })
		})
	}
	return fmt.Errorf("the agent does not know the operation %q", req.Command)
}

// admit returns nil if the sandbox is captured and advertised, or need not be.
func (r *Reconciler) admit(ctx context.Context, req cni.Request) error {
	if slices.Contains(r.ExcludeNamespaces, req.Namespace) {
		return nil
	}
	p, err := r.resolve(ctx, req)
	if err != nil {
		return err
	}
	defer p.unlock()
	if req.Command == cni.Add && p.unverified() {
		return p.holdBack()
	}
	mode := p.want.GetMode()
	if mode == refused && (!p.box.hasSidecar() || req.Command == cni.Add) {
		signal(p.wake)
		return cni.Refusal(p.want.GetReason())
	}
	if req.Command == cni.Add {
		err = p.attach(req)
	}
	if err != nil && mode != none {
		signal(p.wake)
		return err
	}
	o := p.reconcile(ctx)
	if p.box != nil {
		p.box.starting = false
	}
	p.publish(o, false)
	if o.err != nil || o.again > 0 {
		signal(p.wake)
	}
	switch {
	case mode == none:
		r.saveOutside()
		return nil
	case req.Command == cni.Check && p.box != nil && p.box.ContainerID != "" && p.box.ContainerID != req.ContainerID:
		return errors.New("the pod has another sandbox by now")
	case o.err != nil:
		return o.err
	case o.state != captured:
		return errors.New(o.detail)
	}
	return nil
}

// resolve returns the request's pod, locked and with the best decision to be had: a
// connected server's that needs no verifying, the API server's, or else the last known.
func (r *Reconciler) resolve(ctx context.Context, req cni.Request) (*pod, error) {
	var known, read *ambitv1.Enrollment
	var current, hasFallback bool
	r.mu.Lock()
	if p := r.pods[req.UID]; p != nil {
		if e := cmp.Or(p.offer, p.view.want); named(e, req.Namespace, req.Name) {
			known, current = e, r.connected && p.offer != nil && !r.mustVerify(e) || req.Command == cni.Check
			hasFallback = !r.mustVerify(e) || !p.view.unverified && p.view.want != nil && p.view.want.GetMode() == e.GetMode()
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

// lockPod finds or makes a pod. One that its own first pass has dropped is made again.
func (r *Reconciler) lockPod(ctx context.Context, uid string) (*pod, error) {
	for {
		r.mu.Lock()
		p := r.pod(uid)
		r.mu.Unlock()
		if err := p.lock(ctx); err != nil {
			return nil, err
		}
		if !p.dropped {
			return p, nil
		}
		p.unlock()
	}
}

func (p *pod) prepare(ctx context.Context, read, known *ambitv1.Enrollment) {
	p.r.mu.Lock()
	offer := p.offer
	p.r.mu.Unlock()
	p.recallAgain()
	switch {
	case read != nil:
		p.takeRead(read, offer)
	case offer != nil:
		p.adopt(ctx)
	}
	p.want = cmp.Or(p.want, known)
}

// decide asks the API server. It waits only briefly if there is an answer to fall back on.
func (r *Reconciler) decide(ctx context.Context, namespace, name, uid string, hasFallback bool) (*ambitv1.Enrollment, error) {
	if hasFallback {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, secondOpinion)
		defer cancel()
	}
	r.Counters.Reads.Add(1)
	return r.API.Decide(ctx, namespace, name, uid)
}

// attach makes the request's sandbox the pod's.
func (p *pod) attach(req cni.Request) error {
	ns, err := p.r.Kernel.Open(req.Netns)
	if err != nil {
		return err
	}
	b, err := p.r.newBox(ns, req.IPs)
	if err != nil {
		return err
	}
	if p.open() && p.box.Inode == b.Inode && (p.box.ContainerID == "" || p.box.ContainerID == req.ContainerID) {
		b.release() // a repeated ADD, or one for a further interface
	} else {
		p.replace(b)
	}
	if b = p.box; b.ContainerID == "" {
		b.Network, b.ContainerID, b.Interface, b.Path = req.Network, req.ContainerID, req.Interface, req.Netns
	}
	b.starting = true
	return nil
}

// delete ends only the sandbox that is named, so a late DEL harms no successor.
func (r *Reconciler) delete(ctx context.Context, req cni.Request) error {
	var inode uint64
	if ns, err := r.Kernel.Open(req.Netns); err == nil {
		inode = ns.ID().Inode
		defer ns.Close()
	}
	return r.endAll(ctx, func(p *pod) bool {
		if s := p.view.sandbox; s.ContainerID != "" {
			return s.ContainerID == req.ContainerID && s.Interface == req.Interface
		}
		return p.uid == req.UID && inode != 0 && p.view.sandbox.Inode == inode
	})
}

func (r *Reconciler) endAll(ctx context.Context, over func(*pod) bool) error {
	for _, p := range r.matching(over) {
		if err := p.lock(ctx); err != nil {
			return err
		}
		r.mu.Lock()
		still := over(p)
		r.mu.Unlock()
		if still && p.box != nil {
			p.retire()
			p.save()
			p.publish(outcome{state: notCaptured, detail: "its sandbox has ended"}, false)
			signal(p.wake)
		}
		p.unlock()
	}
	return nil
}
