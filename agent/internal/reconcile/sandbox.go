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

// A box is a pod's sandbox. All that is known of its capture ends with it.
type box struct {
	state.Sandbox
	// netns is nil until it is needed. It is not held for a pod outside the mesh.
	netns Netns
	// sidecar has the options that it was captured with. The sidecar reads its own
	// only at its start, so they hold until the sandbox ends.
	sidecar *ambitv1.SidecarRedirect
	// applied is what this process last wrote the rules for.
	applied *ambitv1.AmbientRedirect
	// seen is when this process first met it.
	seen time.Time
	// starting is true while the runtime waits for the plugin.
	starting bool
	// repaired says that the pod was labelled or deleted for slipping through.
	repaired bool
	proxy    proxyWatch
}

func (b *box) hasSidecar() bool { return b != nil && b.sidecar != nil }

func (b *box) release() {
	if b != nil && b.netns != nil {
		b.netns.Close()
		b.netns = nil
	}
}

func (b *box) addrs() []netip.Addr {
	return slices.DeleteFunc(slices.Clone(b.IPs[:]), func(ip netip.Addr) bool { return !ip.IsValid() })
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

// choose picks the pod's addresses from those that the sandbox holds: the ones
// among told or, for want of any, the first of each family.
func (b *box) choose(held, told []netip.Addr) {
	chosen := slices.DeleteFunc(slices.Clone(told), func(ip netip.Addr) bool { return !slices.Contains(held, ip) })
	if len(chosen) == 0 && len(b.addrs()) == 0 {
		chosen = held
	}
	for _, ip := range slices.Backward(chosen) {
		if ip.Is4() {
			b.IPs[0] = ip
		} else {
			b.IPs[1] = ip
		}
	}
}

// newBox takes over ns.
func (r *Reconciler) newBox(ns Netns, told []netip.Addr) (*box, error) {
	b := &box{netns: ns, seen: time.Now(), Sandbox: state.Sandbox{Boot: r.Kernel.BootID(), Inode: ns.ID().Inode}}
	held, err := ns.Addrs()
	if err == nil {
		b.Cookie, err = ns.Cookie()
	}
	if err == nil && ns.ID() == r.Kernel.Host().ID() {
		err = errors.New("the pod's network namespace is the node's own")
	}
	if err != nil {
		ns.Close()
		return nil, err
	}
	b.choose(held, told)
	return b, nil
}

// open reports whether the known sandbox lives, and ends it if not. In doubt it
// lives, though its handle may then be nil.
func (p *pod) open() bool {
	b := p.box
	if b == nil {
		return false
	}
	err := p.reopen()
	var held []netip.Addr
	if err == nil {
		held, err = b.netns.Addrs()
	}
	if err == nil {
		// An address may come after the plugin's turn, and kubelet probes the one in the status.
		b.choose(held, statusIPs(p.want))
		// Our handle keeps the namespace, but the primary CNI takes its addresses away.
		if len(b.addrs()) > 0 && !overlap(held, b.addrs()) {
			err = sandbox.ErrNotFound
		}
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, sandbox.ErrNotFound) || errors.Is(err, sandbox.ErrNotNetns) {
		p.end()
		return false
	}
	return true
}

// reopen follows the lead to the sandbox again, and fails if it now ends elsewhere.
func (p *pod) reopen() (err error) {
	b := p.box
	var ns Netns
	switch {
	case b.Boot != p.r.Kernel.BootID():
		return sandbox.ErrNotFound
	case b.Path != "":
		ns, err = p.r.Kernel.Open(b.Path)
	case b.netns == nil:
		ns, err = p.find(b.addrs())
	default:
		return nil
	}
	if err != nil {
		return err
	}
	same := ns.ID().Inode == b.Inode
	if same && b.netns == nil {
		// With no handle held, the inode may have been given to another namespace.
		var cookie uint64
		if cookie, err = ns.Cookie(); err == nil && (cookie == b.Cookie || b.Cookie == 0) {
			b.netns = ns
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
	return p.r.Kernel.Find(p.uid, ips, p.news)
}

// locate leaves the pod with its running sandbox open, or with none. An error
// means that the agent cannot tell.
func (p *pod) locate() error {
	ips := statusIPs(p.want)
	known := p.open()
	if known && p.box.netns == nil {
		return p.reopen()
	}
	if known && (p.box.starting || len(ips) == 0 || overlap(ips, p.box.addrs())) {
		return nil
	}
	if p.missing.IsZero() {
		p.missing = time.Now()
	}
	// A new pod is about to come through the plugin.
	if len(ips) == 0 && time.Since(p.missing) < p.r.Resync/2 {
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
	found, err := p.r.newBox(ns, ips)
	switch {
	case err != nil:
		return err
	case known && found.Inode == p.box.Inode:
		found.release()
	case len(found.addrs()) == 0, p.retired.is(found) && (known || time.Since(p.retired.at) < time.Minute):
		found.release() // it is being set up or torn down
	default:
		p.replace(found)
	}
	return nil
}

// retired is a sandbox that was deleted or replaced. Its processes may linger, and
// the pod's status may still lead to it.
type retired struct {
	inode, cookie uint64
	ips           [2]netip.Addr
	at            time.Time
}

func (r retired) is(b *box) bool { return r.inode == b.Inode && r.cookie == b.Cookie && r.ips == b.IPs }

func (p *pod) retire() {
	p.retired = retired{p.box.Inode, p.box.Cookie, p.box.IPs, time.Now()}
	p.end()
}

func (p *pod) replace(b *box) {
	if p.box != nil {
		p.retire()
	}
	p.box, p.ended, p.missing, p.cleared = b, time.Time{}, time.Time{}, false
}

// end lets go of the sandbox, its proxy and its addresses.
func (p *pod) end() {
	p.withdraw()
	p.box.release()
	p.box, p.ended, p.missing = nil, time.Now(), time.Now()
}
