package sim

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/google/uuid"
	securityapi "istio.io/api/security/v1beta1"
	typeapi "istio.io/api/type/v1beta1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// LabelApp is the label by which Services and policies select an app's pods.
const LabelApp = "app"

// epoch is when every simulated cluster begins, so that a seed decides every byte.
var epoch = metav1.NewTime(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC))

// A Factory makes objects as an API server would return them. Its seed decides
// their UIDs and generated names.
type Factory struct {
	Rand *rand.Rand

	nodes, services int
	// serial numbers generated names, which keeps them unique.
	serial uint32
}

// NewFactory returns a Factory that has made nothing.
func NewFactory(seed uint64) *Factory {
	r := rand.New(rand.NewPCG(seed, 0))
	return &Factory{Rand: r, serial: r.Uint32N(1 << 20)}
}

// Meta returns the metadata of a new object.
func (f *Factory) Meta(namespace, name string, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels, UID: f.uid(), CreationTimestamp: epoch}
}

func (f *Factory) uid() types.UID {
	var id uuid.UUID
	binary.BigEndian.PutUint64(id[:], f.Rand.Uint64())
	binary.BigEndian.PutUint64(id[8:], f.Rand.Uint64())
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return types.UID(id.String())
}

// suffix returns five characters that look random and repeat only after 14 million calls.
func (f *Factory) suffix() string {
	const alphabet = "bcdfghjklmnpqrstvwxz2456789"
	f.serial++
	n := uint64(f.serial) * 7_654_321 // coprime with the size of the alphabet
	var s [5]byte
	for i := range s {
		s[i] = alphabet[n%uint64(len(alphabet))]
		n /= uint64(len(alphabet))
	}
	return string(s[:])
}

// Namespace returns a namespace, in the ambient mesh or out of it.
func (f *Factory) Namespace(name string, ambient bool) *corev1.Namespace {
	labels := map[string]string{corev1.LabelMetadataName: name}
	if ambient {
		labels[fact.LabelDataplaneMode] = "ambient"
	}
	return &corev1.Namespace{
		ObjectMeta: f.Meta("", name, labels),
		Spec:       corev1.NamespaceSpec{Finalizers: []corev1.FinalizerName{corev1.FinalizerKubernetes}},
		Status:     corev1.NamespaceStatus{Phase: corev1.NamespaceActive},
	}
}

const labelPool = "example.com/pool"

// The pools of nodes. Every fourth node, the first
// included, is in PoolBatch, and the others are in PoolGeneral.
const (
	PoolGeneral = "general"
	PoolBatch   = "batch"
)

// Node returns the next node. Nodes take turns among three zones.
func (f *Factory) Node() *corev1.Node {
	i := f.nodes
	f.nodes++
	name, pool := fmt.Sprintf("node-%d", i), PoolGeneral
	if i%4 == 0 {
		pool = PoolBatch
	}
	return &corev1.Node{
		ObjectMeta: f.Meta("", name, map[string]string{
			corev1.LabelHostname:       name,
			corev1.LabelOSStable:       "linux",
			corev1.LabelTopologyRegion: "region-1",
			corev1.LabelTopologyZone:   fmt.Sprintf("region-1%c", 'a'+i%3),
			labelPool:                  pool,
		}),
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address(172, 16, 1+i)}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

// PodIP returns the nth address of the pod network, 10.128.0.0/9.
func PodIP(n int) string { return address(10, 128, 1+n) }

// address returns the nth address from a.b.0.0.
func address(a, b byte, n int) string {
	var ip [4]byte
	binary.BigEndian.PutUint32(ip[:], uint32(a)<<24+uint32(b)<<16+uint32(n))
	return netip.AddrFrom4(ip).String()
}

// Service returns the Service of an app, with the next address of 10.96.0.0/16.
func (f *Factory) Service(namespace, app string) *corev1.Service {
	ip := address(10, 96, 256+f.services)
	f.services++
	return &corev1.Service{
		ObjectMeta: f.Meta(namespace, app, map[string]string{LabelApp: app}),
		Spec: corev1.ServiceSpec{
			Type:                  corev1.ServiceTypeClusterIP,
			Selector:              map[string]string{LabelApp: app},
			ClusterIP:             ip,
			ClusterIPs:            []string{ip},
			IPFamilies:            []corev1.IPFamily{corev1.IPv4Protocol},
			IPFamilyPolicy:        new(corev1.IPFamilyPolicySingleStack),
			InternalTrafficPolicy: new(corev1.ServiceInternalTrafficPolicyCluster),
			SessionAffinity:       corev1.ServiceAffinityNone,
			Ports: []corev1.ServicePort{
				{Name: "http", Protocol: corev1.ProtocolTCP, Port: 80, TargetPort: intstr.FromInt32(appPort)},
			},
		},
	}
}

// Policy returns a policy that lets the named service accounts of its namespace reach an app.
func (f *Factory) Policy(namespace, name, app string, callers ...string) *securityv1.AuthorizationPolicy {
	return EditPolicy(&securityv1.AuthorizationPolicy{ObjectMeta: f.Meta(namespace, name, nil)}, app, callers...)
}

// EditPolicy returns the next version of a policy, for this app and these callers.
func EditPolicy(old *securityv1.AuthorizationPolicy, app string, callers ...string) *securityv1.AuthorizationPolicy {
	source := &securityapi.Source{}
	for _, caller := range callers {
		source.Principals = append(source.Principals, "cluster.local/ns/"+old.Namespace+"/sa/"+caller)
	}
	p := &securityv1.AuthorizationPolicy{ObjectMeta: old.ObjectMeta}
	p.Generation++
	p.Spec.Selector = &typeapi.WorkloadSelector{MatchLabels: map[string]string{LabelApp: app}}
	p.Spec.Rules = []*securityapi.Rule{{
		From: []*securityapi.Rule_From{{Source: source}},
		To:   []*securityapi.Rule_To{{Operation: &securityapi.Operation{Ports: []string{fmt.Sprint(appPort)}}}},
	}}
	return p
}
