package reconcile

import (
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
	"github.com/ambit-mesh/ambit/agent/internal/state"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// A podSandbox holds the capture state of one sandbox, and is discarded with it.
type podSandbox struct {
	state.Sandbox
	// netns is nil until it is needed. It is not held for a pod outside the mesh.
	netns Netns
	// sidecar has the options that it was captured with. The sidecar reads its own
	// only at its start, so they hold until the sandbox ends.
	sidecar *ambitv1.SidecarRedirect
	// applied has the options that it was last captured with, and loosened says
	// that its rules have since been changed for leaving the mesh.
	applied   *ambitv1.AmbientRedirect
	loosened  bool
	firstSeen time.Time
	// starting is true while the runtime waits for the plugin.
	starting bool
	// repaired says that the pod was labelled or deleted for starting uncaptured.
	repaired bool
	proxy    proxyWatch
}

func (sb *podSandbox) hasSidecar() bool { return sb != nil && sb.sidecar != nil }

func (sb *podSandbox) release() {
	if sb != nil && sb.netns != nil {
		sb.netns.Close()
		sb.netns = nil
	}
}

func (sb *podSandbox) addrs() []netip.Addr {
	return slices.DeleteFunc(slices.Clone(sb.IPs[:]), func(ip netip.Addr) bool { return !ip.IsValid() })
}

func overlap(a, b []netip.Addr) bool {
	return slices.ContainsFunc(a, func(ip netip.Addr) bool { return slices.Contains(b, ip) })
}

func statusIPs(e *ambitv1.Enrollment) (ips []netip.Addr) {
	for _, text := range e.GetIps() {
		if ip, err := netip.ParseAddr(text); err == nil {
			ips = append(ips, ip.Unmap())
		}
	}
	return ips
}

// chooseIPs picks the pod's IPs from the sandbox's addresses: those that the runtime
// or the pod's status reported or, failing any, the first of each family.
func (sb *podSandbox) chooseIPs(addrs, reported []netip.Addr) {
	chosen := slices.DeleteFunc(slices.Clone(reported), func(ip netip.Addr) bool { return !slices.Contains(addrs, ip) })
	if len(chosen) == 0 && len(sb.addrs()) == 0 {
		chosen = addrs
	}
	for _, ip := range slices.Backward(chosen) {
		if ip.Is4() {
			sb.IPs[0] = ip
		} else {
			sb.IPs[1] = ip
		}
	}
}

// newSandbox owns ns, and closes it on an error.
func (r *Reconciler) newSandbox(ns Netns, reported []netip.Addr) (*podSandbox, error) {
	sb := &podSandbox{netns: ns, firstSeen: time.Now(), Sandbox: state.Sandbox{Boot: r.Kernel.BootID(), Inode: ns.ID().Inode}}
	addrs, err := ns.Addrs()
	if err == nil {
		sb.Cookie, err = ns.Cookie()
	}
	if err == nil && ns.ID() == r.Kernel.Host().ID() {
		err = errors.New("the pod's network namespace is the node's own")
	}
	if err != nil {
		ns.Close()
		return nil, err
	}
	sb.chooseIPs(addrs, reported)
	return sb, nil
}

// sandboxAlive reports whether the known sandbox still exists, and releases it if not.
// It is true when in doubt, though the handle may then be nil.
func (p *pod) sandboxAlive() bool {
	sb := p.sandbox
	if sb == nil {
		return false
	}
	err := p.reopen()
	var addrs []netip.Addr
	if err == nil {
		addrs, err = sb.netns.Addrs()
	}
	if err == nil {
		// An address may come after our plugin has run, and kubelet probes the one in the status.
		sb.chooseIPs(addrs, statusIPs(p.desired))
		// Our handle keeps the namespace, but the primary CNI takes its addresses away.
		if len(sb.addrs()) > 0 && !overlap(addrs, sb.addrs()) {
			err = sandbox.ErrNotFound
		}
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, sandbox.ErrNotFound) || errors.Is(err, sandbox.ErrNotNetns) {
		p.releaseSandbox()
		return false
	}
	return true
}

// reopen opens the sandbox by its path or its processes, and fails if that is now another namespace.
func (p *pod) reopen() (err error) {
	sb := p.sandbox
	var ns Netns
	switch {
	case sb.Boot != p.r.Kernel.BootID():
		return sandbox.ErrNotFound
	case sb.Path != "":
		ns, err = p.r.Kernel.Open(sb.Path)
	case sb.netns == nil:
		ns, err = p.find(sb.addrs())
	default:
		return nil
	}
	if err != nil {
		return err
	}
	same := ns.ID().Inode == sb.Inode
	if same && sb.netns == nil {
		// With no handle held, the inode may have been given to another namespace.
		var cookie uint64
		if cookie, err = ns.Cookie(); err == nil && (cookie == sb.Cookie || sb.Cookie == 0) {
			sb.netns = ns
			return nil
		}
		same = false
	}
	ns.Close()
	if err == nil && !same {
		return sandbox.ErrNotFound
	}
	return err
}

func (p *pod) find(ips []netip.Addr) (Netns, error) {
	return p.r.Kernel.Find(p.uid, ips, p.changedAt)
}

// locate leaves the pod with its running sandbox open, or with none. An error
// means that the agent cannot tell.
func (p *pod) locate() error {
	ips := statusIPs(p.desired)
	known := p.sandboxAlive()
	if known && p.sandbox.netns == nil {
		return p.reopen()
	}
	if known && (p.sandbox.starting || len(ips) == 0 || overlap(ips, p.sandbox.addrs())) {
		return nil
	}
	if p.missingSince.IsZero() {
		p.missingSince = time.Now()
	}
	// A new pod's ADD is about to arrive.
	if len(ips) == 0 && time.Since(p.missingSince) < p.r.Resync/2 {
		return nil
	}
	ns, err := p.find(ips)
	if !known && len(ips) > 0 && errors.Is(err, sandbox.ErrNotFound) {
		ns, err = p.find(nil) // its status may still have an earlier sandbox's IPs
	}
	if err != nil {
		if known || errors.Is(err, sandbox.ErrNotFound) && !errors.Is(err, fs.ErrPermission) {
			return nil
		}
		return err
	}
	found, err := p.r.newSandbox(ns, ips)
	switch {
	case err != nil:
		return err
	case known && found.Inode == p.sandbox.Inode:
		found.release()
	case len(found.addrs()) == 0, p.previous.is(found) && (known || time.Since(p.previous.at) < time.Minute):
		found.release() // it is being set up or torn down
	default:
		p.replaceSandbox(found)
	}
	return nil
}

// previous is a sandbox that was deleted or replaced. Its processes may linger, and
// the pod's status may still lead to it.
type previous struct {
	inode, cookie uint64
	ips           [2]netip.Addr
	at            time.Time
}

func (old previous) is(sb *podSandbox) bool {
	return old.inode == sb.Inode && old.cookie == sb.Cookie && old.ips == sb.IPs
}

// retireSandbox releases the sandbox, and keeps locate from finding it again.
func (p *pod) retireSandbox() {
	p.previous = previous{p.sandbox.Inode, p.sandbox.Cookie, p.sandbox.IPs, time.Now()}
	p.releaseSandbox()
}

func (p *pod) replaceSandbox(sb *podSandbox) {
	if p.sandbox != nil {
		p.retireSandbox()
	}
	p.sandbox, p.endedAt, p.missingSince, p.cleanedUp = sb, time.Time{}, time.Time{}, false
}

// releaseSandbox lets go of the sandbox, its proxy and its addresses.
func (p *pod) releaseSandbox() {
	p.deleteProxy()
	p.sandbox.release()
	p.sandbox, p.endedAt, p.missingSince = nil, time.Now(), time.Now()
}
