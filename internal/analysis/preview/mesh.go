package preview

import (
	"bytes"
	"cmp"
	"maps"
	"net/netip"
	"strings"
	"unique"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/analysis/access"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

// A mesh holds what a preview compares of each resource, which is far less than the resource.
type mesh struct {
	trustDomain string
	services    map[string]uint64 // the hash of each
	workloads   map[string]workloadInfo
	pods        map[string]podInfo // by "namespace/name"
	// A policy that an update leaves equal keeps its pointer.
	policies map[string]*policy
}

// A workloadInfo stands for a Workload. The zero value is none.
type workloadInfo struct {
	hash uint64
	path string // "namespace/name"
	// ips has 16 bytes for each address.
	ips    string
	node   unique.Handle[string]
	shared unique.Handle[workloadTraits]
}

// workloadTraits are the same for the pods of a Deployment.
type workloadTraits struct {
	namespace, account string
	// listed has the names of the policies that it lists, between spaces.
	listed                     string
	isPod, hbone, nativeTunnel bool
}

// A podInfo stands for an Enrollment. The zero value is none.
type podInfo struct {
	uid    string
	node   unique.Handle[string]
	shared unique.Handle[podTraits]
}

type podTraits struct {
	namespace, account string
	mode               ambitv1.Enrollment_Mode
	reason             string
	// redirect is the encoded settings of its capture.
	redirect                   string
	hasIdentity, bypassInbound bool
}

// valueOf returns the zero value for the zero handle.
func valueOf[T comparable](h unique.Handle[T]) (value T) {
	if h != (unique.Handle[T]{}) {
		value = h.Value()
	}
	return value
}

func (w workloadInfo) exists() bool           { return w.path != "" }
func (w workloadInfo) traits() workloadTraits { return valueOf(w.shared) }
func (p podInfo) exists() bool                { return p != podInfo{} }
func (p podInfo) traits() podTraits           { return valueOf(p.shared) }

// addresses returns the zero address for a workload that has none.
func (w workloadInfo) addresses() (ips []netip.Addr) {
	for rest := w.ips; rest != ""; rest = rest[16:] {
		ips = append(ips, netip.AddrFrom16([16]byte([]byte(rest[:16]))).Unmap())
	}
	if ips == nil {
		return []netip.Addr{{}}
	}
	return ips
}

func newMesh() *mesh {
	return &mesh{services: map[string]uint64{}, workloads: map[string]workloadInfo{}, pods: map[string]podInfo{}, policies: map[string]*policy{}}
}

func (m *mesh) clone() *mesh {
	return &mesh{m.trustDomain, maps.Clone(m.services), maps.Clone(m.workloads), maps.Clone(m.pods), maps.Clone(m.policies)}
}

// update takes in what pushgen has just encoded, which therefore decodes.
func (m *mesh) update(changes []cache.Change) {
	gone := map[string]bool{}
	for _, c := range changes {
		switch {
		case c.Type == cache.Enrollment && c.Resource == nil:
			gone[c.Name] = true
		case c.Type == cache.Enrollment:
			m.setPod(c.Name, c.Resource.Body())
		case c.Type == cache.Authorization && c.Resource == nil:
			delete(m.policies, c.Name)
		case c.Type == cache.Authorization:
			if old := m.policies[c.Name]; old == nil || !bytes.Equal(old.body, c.Resource.Body()) {
				m.policies[c.Name] = newPolicy(c.Resource.Body())
			}
		case c.Resource == nil:
			delete(m.services, c.Name)
			delete(m.workloads, c.Name)
		default:
			m.setAddress(c.Name, c.Resource.Body())
		}
	}
	if len(gone) > 0 {
		maps.DeleteFunc(m.pods, func(_ string, p podInfo) bool { return gone[p.uid] })
	}
}

func (m *mesh) setAddress(name string, body []byte) {
	var address workload.Address
	_ = proto.Unmarshal(body, &address)
	w := address.GetWorkload()
	if w == nil {
		m.services[name] = xxhash.Sum64(body)
		return
	}
	path := w.GetNamespace() + "/" + w.GetName()
	isPod := strings.HasSuffix(name, "//Pod/"+path)
	if isPod {
		path = name[len(name)-len(path):] // it shares the name's bytes
	}
	var ips []byte
	for _, raw := range w.GetAddresses() {
		ip, _ := netip.AddrFromSlice(raw)
		ips = append(ips, new(ip.As16())[:]...)
	}
	m.workloads[name] = workloadInfo{xxhash.Sum64(body), path, string(ips), unique.Make(w.GetNode()), unique.Make(workloadTraits{
		namespace: w.GetNamespace(), account: cmp.Or(w.GetServiceAccount(), "default"), listed: strings.Join(w.GetAuthorizationPolicies(), " "),
		isPod: isPod, hbone: w.GetTunnelProtocol() == workload.TunnelProtocol_HBONE, nativeTunnel: w.GetNativeTunnel(),
	})}
}

func (m *mesh) setPod(uid string, body []byte) {
	var e ambitv1.Enrollment
	_ = proto.Unmarshal(body, &e)
	redirect, _ := proto.MarshalOptions{Deterministic: true}.Marshal(&ambitv1.Enrollment{Redirect: e.GetRedirect()})
	m.pods[e.GetNamespace()+"/"+e.GetName()] = podInfo{uid, unique.Make(e.GetNode()), unique.Make(podTraits{
		namespace: e.GetNamespace(), account: cmp.Or(e.GetServiceAccount(), "default"), mode: e.GetMode(), reason: e.GetReason(), redirect: string(redirect),
		hasIdentity: e.GetRedirect() != nil || access.CapturesItself(&e), bypassInbound: e.GetAmbient().GetBypassInboundCapture(),
	})}
}

// podOf returns none for a workload that is not a pod.
func (m *mesh) podOf(w workloadInfo) podInfo {
	if w.traits().isPod {
		return m.pods[w.path]
	}
	return podInfo{}
}

// captured reports whether a ztunnel enforces a workload's policies, once the
// nodes have done as they are told.
func (m *mesh) captured(w workloadInfo) bool {
	if pod := m.podOf(w); pod.exists() {
		return pod.traits().mode == ambitv1.Enrollment_AMBIENT
	}
	return w.traits().hbone
}

// identityOf returns the identity that a pod calls with.
func (m *mesh) identityOf(pod podInfo) access.Identity {
	if t := pod.traits(); t.hasIdentity {
		return access.Identity{TrustDomain: m.trustDomain, Namespace: t.namespace, ServiceAccount: t.account}
	}
	return access.Identity{}
}
