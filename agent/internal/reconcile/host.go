package reconcile

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
)

// A host is the node's own namespace, with the rules for kubelet's probes.
type host struct {
	probes Probes

	// mu is held across each call of probes, so that none uses an old list.
	mu     sync.Mutex
	claims map[string][]netip.Addr
	// settled says that the kernel's list should equal claims, so a difference is damage.
	settled bool
	// istio says that a pod was taken over, so istio-cni's host rules should go too.
	istio bool
	err   error
}

// claim takes the addresses of a sandbox from any pod that had them before.
func (h *host) claim(uid string, ips []netip.Addr) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if slices.Equal(h.claims[uid], ips) {
		return nil
	}
	if err := h.probes.Set(uid, ips); err != nil {
		return err
	}
	if h.claims[uid] = ips; h.claims[spareKey(uid)] != nil {
		delete(h.claims, spareKey(uid))
		h.settled = false
	}
	return nil
}

// spare lists addresses that come from a pod's status, and so takes them from nobody.
func (h *host) spare(uid string, ips []netip.Addr) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(ips) > 0 {
		h.claims[spareKey(uid)], h.settled = ips, false
	}
}

// spareKey is the name in the kernel's list of addresses that are not proven.
func spareKey(uid string) string { return uid + "?" }

func (h *host) release(uid string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.claims[spareKey(uid)] != nil {
		delete(h.claims, spareKey(uid))
		h.settled = false
	}
	if h.claims[uid] == nil {
		return nil
	}
	delete(h.claims, uid)
	err := h.probes.Set(uid, nil)
	h.settled = h.settled && err == nil
	return err
}

func (h *host) takeOver() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.istio = true
}

func (h *host) ready() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.err
}

func (r *Reconciler) mendHost() {
	r.mu.Lock()
	complete := r.complete
	r.mu.Unlock()
	h := &r.host
	h.mu.Lock()
	defer h.mu.Unlock()
	if !complete {
		// Without the whole list nothing may be dropped. Deleting nobody restores the rest.
		if err := h.probes.Set("-", nil); err != nil {
			r.Log.Warn("cannot mend the host's probe rules", "error", err)
		}
		return
	}
	changed, err := h.probes.Sync(h.claims)
	if err == nil && changed && h.settled {
		r.Counters.RepairedHost.Add(1)
		r.Log.Warn("the host's probe rules were damaged, and have been restored")
	}
	if h.settled, h.err = h.settled || err == nil, nil; err != nil {
		h.err = fmt.Errorf("the host's probe rules: %w", err)
	} else if h.istio {
		_, err = r.Kernel.Host().RemoveIstio()
		h.istio = err != nil
	}
	if err != nil {
		r.Log.Warn("cannot mend the host's probe rules", "error", err)
	}
}
