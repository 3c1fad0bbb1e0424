package reconcile

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
	"github.com/ambit-mesh/ambit/agent/internal/state"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// scansPerPeriod bounds the readings of /proc, however many pods are looked for.
const scansPerPeriod = 5

// A box is a pod's sandbox. All that is known of its capture ends with it.
type box struct {
	state.Sandbox
	// netns is nil until it is needed. It is not held for a pod outside the mesh.
	netns *sandbox.Netns
	// sidecar has the options that it was captured with. The sidecar reads its own
	// only at its start, so they hold until the sandbox ends.
	sidecar *ambitv1.SidecarRedirect
	// applied is what this process last wrote the rules for.
	applied *ambitv1.AmbientRedirect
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

// newBox takes over ns. Of the addresses that it holds, the pod's are those among
// told, or failing that the first of each family.
func (r *Reconciler) newBox(ns *sandbox.Netns, told []netip.Addr) (*box, error) {
	held, err := inKernel(r, ns, (*sandbox.Netns).Addrs)
	if err == nil && ns.ID() == r.host.netns.ID() {
		err = errors.New("the pod's network namespace is the node's own")
	}
	if err != nil {
		ns.Close()
		return nil, err
	}
	if overlap(told, held) {
		held = slices.DeleteFunc(slices.Clone(told), func(ip netip.Addr) bool { return !slices.Contains(held, ip) })
	}
	b := &box{netns: ns, Sandbox: state.Sandbox{Boot: r.boot, Inode: ns.ID().Inode}}
	for _, ip := range slices.Backward(held) {
		if ip.Is4() {
			b.IPs[0] = ip
		} else {
			b.IPs[1] = ip
		}
	}
	return b, nil
}

// openPath opens a namespace by the runtime's path.
func (r *Reconciler) openPath(path string) (*sandbox.Netns, error) {
	if !filepath.IsAbs(path) {
		return nil, fmt.Errorf("the network namespace %q is not an absolute path", path)
	}
	path = filepath.Clean(path)
	ns, err := sandbox.Open(filepath.Join(r.HostRoot, path))
	if rest, ok := strings.CutPrefix(path, "/proc/"); ok && errors.Is(err, fs.ErrNotExist) {
		return sandbox.Open(filepath.Join(r.Proc, rest))
	}
	return ns, err
}

// open reports whether the known sandbox lives, and ends it if not. In doubt it
// lives, though its handle may then be nil.
func (p *pod) open() bool {
	b := p.box
	if b == nil {
		return false
	}
	err := p.reopen()
	if err == nil && len(b.addrs()) > 0 {
		// Our handle keeps the namespace, but the primary CNI takes its addresses away.
		var held []netip.Addr
		if held, err = inKernel(p.r, b.netns, (*sandbox.Netns).Addrs); err == nil && !overlap(held, b.addrs()) {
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
	var ns *sandbox.Netns
	switch {
	case b.Boot != p.r.boot:
		return sandbox.ErrNotFound
	case b.Path != "":
		ns, err = p.r.openPath(b.Path)
	case b.netns == nil:
		ns, err = p.r.finder.open(p.uid, b.addrs())
	default:
		return nil
	}
	if err != nil {
		return err
	}
	same := ns.ID().Inode == b.Inode
	if same && b.netns == nil {
		b.netns = ns
		return nil
	}
	ns.Close()
	if !same {
		return sandbox.ErrNotFound
	}
	return nil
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
	ns, err := p.r.finder.open(p.uid, ips)
	if !known && len(ips) > 0 && errors.Is(err, sandbox.ErrNotFound) {
		ns, err = p.r.finder.open(p.uid, nil) // its status may still have an earlier sandbox's IPs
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
		p.box.IPs = found.IPs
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
	inode uint64
	ips   [2]netip.Addr
	at    time.Time
}

func (r retired) is(b *box) bool { return r.inode == b.Inode && r.ips == b.IPs }

func (p *pod) retire() {
	p.retired = retired{p.box.Inode, p.box.IPs, time.Now()}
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

// A finder finds the sandboxes that the plugin did not report.
type finder struct {
	proc  string
	reuse time.Duration

	mu      sync.Mutex
	index   *sandbox.Index
	err     error
	scanned time.Time
}

func (f *finder) open(uid string, ips []netip.Addr) (*sandbox.Netns, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.scanned) > f.reuse {
		f.index, f.err = sandbox.Scan(f.proc)
		f.scanned = time.Now()
	}
	if f.err != nil {
		// Not wrapped, because a missing /proc does not mean a missing sandbox.
		return nil, errors.New("look for the pod's processes: " + f.err.Error())
	}
	return f.index.Open(uid, ips)
}
