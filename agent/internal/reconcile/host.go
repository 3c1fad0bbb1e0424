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
	podIPs map[string][]netip.Addr
	// inSync says that the kernel's list should equal podIPs, so a difference is damage.
	inSync bool
	// istio says that a pod was taken over, so istio-cni's host rules should go too.
	istio bool
	err   error
}

// setIPs takes the addresses of a sandbox from any pod that had them before.
func (h *host) setIPs(uid string, ips []netip.Addr) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if slices.Equal(h.podIPs[uid], ips) {
		return nil
	}
	if err := h.probes.Set(uid, ips); err != nil {
		return err
	}
	if h.podIPs[uid] = ips; h.podIPs[unprovenKey(uid)] != nil {
		delete(h.podIPs, unprovenKey(uid))
		h.inSync = false
	}
	return nil
}

// keepIPs lists the IPs in a pod's status. They may be stale, so no other pod loses them.
func (h *host) keepIPs(uid string, ips []netip.Addr) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(ips) > 0 {
		h.podIPs[unprovenKey(uid)], h.inSync = ips, false
	}
}

// unprovenKey is the name under which keepIPs lists a pod.
func unprovenKey(uid string) string { return uid + "?" }

func (h *host) release(uid string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.podIPs[unprovenKey(uid)] != nil {
		delete(h.podIPs, unprovenKey(uid))
		h.inSync = false
	}
	if h.podIPs[uid] == nil {
		return nil
	}
	delete(h.podIPs, uid)
	err := h.probes.Set(uid, nil)
	h.inSync = h.inSync && err == nil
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

// syncHost restores the probe rules and, once every pod is known, drops stale IPs.
func (r *Reconciler) syncHost() {
	r.mu.Lock()
	complete := r.complete
	r.mu.Unlock()
	h := &r.host
	h.mu.Lock()
	defer h.mu.Unlock()
	if !complete {
		// Without the whole list nothing may be dropped. A Set for no real pod restores the rest.
		if err := h.probes.Set("-", nil); err != nil {
			r.Log.Warn("cannot restore the host's probe rules", "error", err)
		}
		return
	}
	changed, err := h.probes.Sync(h.podIPs)
	if err == nil && changed && h.inSync {
		r.Counters.RepairedHost.Add(1)
		r.Log.Warn("the host's probe rules were damaged, and have been restored")
	}
	if h.inSync, h.err = h.inSync || err == nil, nil; err != nil {
		h.err = fmt.Errorf("the host's probe rules: %w", err)
	} else if h.istio {
		_, err = r.Kernel.Host().RemoveIstio()
		h.istio = err != nil
	}
	if err != nil {
		r.Log.Warn("cannot restore the host's probe rules", "error", err)
	}
}
