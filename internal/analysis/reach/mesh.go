// Package reach follows a connection along its real path: from a Service's port to a pod's,
// through a waypoint, by mTLS or in plaintext, to the rule that decides.
//
// It reads the resources that proxies are served, and takes from the facts only what those do not
// show: names, labels, rules as they were written, and the policies of Envoys. Pods that behave
// alike form one [Group], so a question costs by the workloads and not by their replicas.
// Package access judges each hop. Where an Envoy decides, the verdict says so.
package reach

import (
	"cmp"
	"context"
	"net/netip"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Mesh is one state of a mesh. It is not safe for concurrent use.
type Mesh struct {
	// Groups and Services are sorted by namespace and name.
	Groups   []*Group
	Services []*Service
	Config   *fact.Mesh
	// Aliases has the hostname of each Service of the type ExternalName. It is nil unless the caller knows them, and sets it.
	Aliases map[fact.Key]string

	opts       pushgen.Options
	network    string
	namespaces map[string]*fact.Namespace
	localities map[string]fact.Locality // by node
	gateways   []gateway
	byName     map[string]*Service // by the name of the resource
	byVIP      map[netip.Addr][]*Service
	ranged     []*Service // those with a range among their addresses
	waypoints  map[waypointKey]*Via
	policies   policyIndex
	written    writtenPolicies
}

// A Proxy is what handles a workload's connections.
type Proxy uint8

// The proxies. The last three are Envoys, which istiod serves.
const (
	NoProxy Proxy = iota
	Ztunnel
	Sidecar
	Waypoint
	Gateway
	NumProxies
)

func (p Proxy) String() string {
	return [...]string{"none", "ztunnel", "sidecar", "waypoint", "gateway"}[p]
}

// IsEnvoy reports whether istiod configures the proxy.
func (p Proxy) IsEnvoy() bool { return p >= Sidecar }

// A Group is the pods of one workload that every policy and route treats alike. Pods outside
// the mesh have groups too.
type Group struct {
	// Kind is that of the objects behind it: Pod, WorkloadEntry, ServiceEntry or EndpointSlice. It is
	// Service for a split-horizon workload, which stands for all of a service's endpoints on another network.
	Kind fact.Kind
	// Name is that of the workload, such as a Deployment.
	Namespace, Name string
	Labels          fact.Labels
	// Identity is what it presents if it has a proxy.
	Identity access.Identity
	Proxy    Proxy
	// Pods are sorted by name. There is at least one.
	Pods []Member
	// Cluster is set for a workload of another cluster.
	Cluster string
	// Enrollment has what its pods' have in common. It is nil for other kinds.
	Enrollment *ambitv1.Enrollment

	// served has what its Workloads have in common. It is nil if proxies are not told of them.
	served *workload.Workload
	// tunnel says that a proxy calls it by mTLS.
	tunnel bool
	// stuck says why its connections fail, if they do.
	stuck string
}

// A Member is a pod, or a workload of another kind in the form of one.
type Member struct {
	*fact.Pod
	// Version is a hash of its Workload, and 0 if it has none.
	Version uint64
}

// Path returns "namespace/name".
func (g *Group) Path() string { return g.Namespace + "/" + g.Name }

// ID returns what tells a member from the others of its namespace, and outlasts a change to it.
func (g *Group) ID(member Member) string {
	if g.Kind == fact.KindPod && g.Cluster == "" {
		return member.Name
	}
	return member.UID
}

func (g *Group) healthy() bool {
	if g.served == nil {
		return g.Pods[0].Ready
	}
	return g.served.GetStatus() == workload.WorkloadStatus_HEALTHY
}

func (g *Group) hostNetwork() bool { return g.Pods[0].HostNetwork }

// title names a group in a sentence.
func (g *Group) title() string {
	switch {
	case g.Kind == fact.KindService:
		return "the endpoints of " + g.Path() + " on network " + g.served.GetNetwork()
	case g.Cluster != "":
		return "workload " + g.Path() + " of cluster " + g.Cluster
	case g.Kind != fact.KindPod:
		return string(g.Kind) + " " + g.Path()
	case g.Proxy == Waypoint, g.Proxy == Gateway:
		return g.Proxy.String() + " " + g.Path()
	default:
		return "workload " + g.Path()
	}
}

func compareGroups(a, b *Group) int {
	return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name),
		strings.Compare(a.Pods[0].Name, b.Pods[0].Name), strings.Compare(a.Pods[0].UID, b.Pods[0].UID))
}

// A Service is one hostname of a Service or a ServiceEntry.
type Service struct {
	Key      fact.Key
	Hostname string
	// Ports are its TCP ports.
	Ports     []Port
	Endpoints []Endpoint
	// Version is a hash of its resource.
	Version uint64

	served *workload.Service
	// headless says that its name resolves to its endpoints' addresses, and addressless that it
	// has no address for another reason.
	headless, addressless bool
}

// A Port is a port of a service. Target is 0 if each endpoint has its own.
type Port struct {
	Name           string
	Number, Target uint32
}

// An Endpoint is a group that is a member of a service.
type Endpoint struct {
	Group *Group
	ports *workload.PortList
}

// Name returns that of the service's resource, "namespace/hostname".
func (s *Service) Name() string { return s.Key.Namespace + "/" + s.Hostname }

// Title names the service in a sentence.
func (s *Service) Title() string {
	if s.Key.Kind == fact.KindServiceEntry {
		return s.Key.String() + " (" + s.Hostname + ")"
	}
	return s.Key.String()
}

// Addressing returns a value that is equal for services whose names are resolved in the same way.
func (s *Service) Addressing() [3]bool { return [3]bool{s.headless, s.addressless, s.passesThrough()} }

// TargetPort returns the port of an endpoint to which one of the service's leads, or 0.
func (s *Service) TargetPort(e Endpoint, port uint32) (target uint32) {
	for _, list := range [][]*workload.Port{s.served.GetPorts(), e.ports.GetPorts()} {
		for _, p := range list { // as in ztunnel, the last one counts
			if p.GetServicePort() == port {
				target = p.GetTargetPort()
			}
		}
	}
	return target
}

// Build returns the mesh of some facts, which it reorders, once pods are captured as intended.
func Build(ctx context.Context, facts []fact.Change, opts pushgen.Options) (*Mesh, error) {
	b := NewBuilder(opts)
	if err := pushgen.New(opts).Load(ctx, facts, b.Update); err != nil {
		return nil, err
	}
	return b.Mesh(facts, Intended), nil
}

func addrOf(raw []byte) netip.Addr {
	ip, _ := netip.AddrFromSlice(raw)
	return ip
}

func prefixOf(a *workload.NetworkAddress) netip.Prefix {
	ip := addrOf(a.GetAddress())
	if a.Length == nil {
		return netip.PrefixFrom(ip, ip.BitLen())
	}
	return netip.PrefixFrom(ip, int(a.GetLength()))
}
