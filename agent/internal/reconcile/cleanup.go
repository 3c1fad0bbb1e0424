package reconcile

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ambit-mesh/ambit/agent/internal/kube"
)

// Cleanup takes ambit off the node. Run must not be running.
//
// A pod that has Istio's rules loses only ambit's. Any other ambient pod leaves
// the mesh or, with handBack, is left captured and reported. Sidecars keep their
// rules, which work without an agent. The host's rules stay while a pod needs them.
func (r *Reconciler) Cleanup(ctx context.Context, handBack bool) error {
	var mu sync.Mutex
	var errs []error
	each := func(pods []*pod, f func(*pod) error) (done []*pod) {
		var group errgroup.Group
		group.SetLimit(16)
		for _, p := range pods {
			group.Go(func() error {
				err := f(p)
				mu.Lock()
				defer mu.Unlock()
				if err != nil {
					errs = append(errs, fmt.Errorf("pod %s/%s stays as it is: %w", p.want.GetNamespace(), p.want.GetName(), err))
				} else {
					done = append(done, p)
				}
				return nil
			})
		}
		_ = group.Wait() // errors are in errs
		return done
	}
	begun := time.Now()
	pods := each(r.all(), func(p *pod) error { return p.unadvertise(ctx, handBack) })
	for _, p := range pods {
		if p.written.at.After(begun) {
			time.Sleep(2 * linger) // for the server to hear of it, and then its proxies
			break
		}
	}
	each(pods, (*pod).uncapture)
	if errs = append(errs, r.Store.RemoveOutside(), r.Store.RemoveMesh()); errors.Join(errs...) != nil {
		return errors.Join(errs...)
	}
	return r.host.probes.Remove()
}

func (p *pod) keepsRules() bool {
	return p.want == nil || p.want.GetHostNetwork() || p.want.GetMode() == sidecar || p.box.hasSidecar()
}

func (p *pod) unadvertise(ctx context.Context, handBack bool) error {
	if p.offer != nil && p.offer != p.adopted {
		p.want = p.offer
	}
	if p.recallAgain(); p.want == nil && p.recordErr != nil && p.hasProcess() {
		return p.recordErr
	}
	if p.keepsRules() {
		return nil
	}
	if err := p.locate(); err != nil {
		return err
	}
	var found prior
	if p.box != nil {
		var err error
		if found, err = p.inspect(); err != nil {
			return err
		}
	}
	switch {
	case isAmbient(found.istio):
		// It is istio-cni's now, and so is its proxy.
		p.declared = ""
		return nil
	case handBack && found.rules && p.want.GetMode() == ambient:
		return errors.New("istio-cni has not written its rules there yet")
	case !found.rules && p.annotation() == "":
		return nil
	}
	// A record may be behind the annotation, so this does not go by what is known of it.
	if err := p.r.Kube.Annotate(ctx, p.want, ""); err != nil && !errors.Is(err, kube.ErrGone) {
		return err
	}
	p.written = written{"", time.Now()}
	return nil
}

func (p *pod) uncapture() error {
	if p.box != nil && !p.keepsRules() {
		if err := p.removeRules(); err != nil {
			return err
		}
	}
	if p.withdraw(); p.recordErr != nil {
		return nil
	}
	return p.r.Store.RemovePod(p.uid)
}
