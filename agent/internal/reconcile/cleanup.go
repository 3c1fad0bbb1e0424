package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// Cleanup takes ambit off the node. Run must not be running.
//
// A pod that has Istio's rules loses only ambit's. Any other ambient pod leaves
// the mesh or, with handBack, is left captured and reported. Sidecars keep their
// rules, which work without an agent. The host's rules stay while a pod needs them.
func (r *Reconciler) Cleanup(ctx context.Context, handBack bool) error {
	pods := r.matching(func(*pod) bool { return true })
	errs := make([]error, len(pods))
	// each skips the pods that have failed.
	each := func(f func(*pod) error) {
		var group errgroup.Group
		group.SetLimit(16)
		for i, p := range pods {
			if errs[i] != nil {
				continue
			}
			group.Go(func() error {
				if err := f(p); err != nil {
					errs[i] = fmt.Errorf("pod %s/%s stays as it is: %w", p.desired.GetNamespace(), p.desired.GetName(), err)
				}
				return nil
			})
		}
		_ = group.Wait() // errors are in errs
	}
	begun := time.Now()
	each(func(p *pod) error { return p.beginCleanup(ctx, handBack) })
	if slices.ContainsFunc(pods, func(p *pod) bool { return !p.written.at.Before(begun) }) {
		time.Sleep(2 * peerDelay) // for the server to hear of it, and then its proxies
	}
	each((*pod).finishCleanup)
	if err := errors.Join(append(errs, r.Store.RemoveShared())...); err != nil {
		return err
	}
	return r.Probes.Remove()
}

func (p *pod) keepsRules() bool {
	return p.desired == nil || p.desired.GetHostNetwork() || p.desired.GetMode() == sidecar || p.sandbox.hasSidecar()
}

// beginCleanup removes the annotation of a pod that is to leave the mesh.
func (p *pod) beginCleanup(ctx context.Context, handBack bool) error {
	if p.fromServer != nil && p.fromServer != p.handled {
		p.desired = p.fromServer
	}
	if p.retryRecord(); p.desired == nil && p.recordErr != nil && p.hasProcess() {
		return p.recordErr
	}
	if p.keepsRules() {
		return nil
	}
	if err := p.locate(); err != nil {
		return err
	}
	var found existingRules
	if p.sandbox != nil {
		var err error
		if found, err = p.inspect(); err != nil {
			return err
		}
	}
	switch {
	case isAmbient(found.istio):
		// It is istio-cni's now, and so is its proxy.
		p.zdsUID = ""
		return nil
	case handBack && found.rules && p.desired.GetMode() == ambient:
		return errors.New("istio-cni has not written its rules there yet")
	case !found.rules && p.annotation() == "":
		return nil
	}
	// A record may be behind the annotation, so this does not go by what is known of it.
	return p.unannotate(ctx)
}

func (p *pod) finishCleanup() error {
	if p.sandbox != nil && !p.keepsRules() {
		if err := p.removeRules(); err != nil {
			return err
		}
	}
	if p.deleteProxy(); p.recordErr != nil {
		return nil
	}
	return p.r.Store.RemovePod(p.uid)
}
