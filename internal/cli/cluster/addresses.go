package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/cli/multicluster"
)

// A podRange is a range from which pods get their IPs, or one IP of a pod.
type podRange struct {
	netip.Prefix
	owner string
	// node is that of the pod, or the one that the range is for. It is empty for a range of the whole cluster.
	node string
}

func (r podRange) String() string {
	if r.IsSingleIP() {
		return fmt.Sprintf("%s of %s", r.Addr(), r.owner)
	}
	return fmt.Sprintf("%s of %s", r.Prefix, r.owner)
}

// A rangeObject has the fields in which the kinds of rangeSources give ranges.
type rangeObject struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		PodCIDRs []string `json:"podCIDRs"`
		CIDR     string   `json:"cidr"`
		IPAM     struct {
			PodCIDRs []string `json:"podCIDRs"`
		} `json:"ipam"`
	} `json:"spec"`
}

// A rangeSource is a kind that may say where pods get their IPs. Which does depends on the network plugin.
type rangeSource struct {
	resource schema.GroupVersionResource
	noun     string
	// perNode says that each object is named after the node that it is for.
	perNode bool
}

var rangeSources = []rangeSource{
	{corev1.SchemeGroupVersion.WithResource("nodes"), "the node", true},
	{schema.GroupVersionResource{Group: "cilium.io", Version: "v2", Resource: "ciliumnodes"}, "the CiliumNode", true},
	{schema.GroupVersionResource{Group: "crd.projectcalico.org", Version: "v1", Resource: "ippools"}, "the IPPool", false},
}

func (s rangeSource) read(ctx context.Context, client dynamic.Interface) (ranges []podRange, err error) {
	err = multicluster.Each(ctx, client.Resource(s.resource), func() *rangeObject { return &rangeObject{} }, func(o *rangeObject) {
		r := podRange{owner: s.noun + " " + o.Metadata.Name}
		if s.perNode {
			r.node = o.Metadata.Name
		}
		for _, text := range slices.Concat(o.Spec.PodCIDRs, o.Spec.IPAM.PodCIDRs, []string{o.Spec.CIDR}) {
			if prefix, err := netip.ParsePrefix(text); err == nil {
				r.Prefix = prefix.Masked()
				ranges = append(ranges, r)
			}
		}
	})
	if err != nil && (s.resource.Group == "" || !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err)) {
		return nil, fmt.Errorf("cannot list its %s: %w", s.resource.Resource, err)
	}
	return ranges, nil
}

// readPodRanges returns the IPs of a cluster's pods and the ranges that they come from, in the order of their first addresses.
func readPodRanges(ctx context.Context, config *rest.Config) ([]podRange, error) {
	client, err := multicluster.NewLister(config)
	if err != nil {
		return nil, err
	}
	var ips []podRange
	err = multicluster.Each(ctx, client.Resource(corev1.SchemeGroupVersion.WithResource("pods")), func() *corev1.Pod { return &corev1.Pod{} }, func(pod *corev1.Pod) {
		if pod.Spec.HostNetwork || multicluster.Finished(pod) {
			return
		}
		for _, ip := range pod.Status.PodIPs {
			if addr, err := netip.ParseAddr(ip.IP); err == nil {
				ips = append(ips, podRange{netip.PrefixFrom(addr, addr.BitLen()), "the pod " + pod.Namespace + "/" + pod.Name, pod.Spec.NodeName})
			}
		}
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list its pods: %w", err)
	}
	var ranges []podRange
	for i := 0; i < len(rangeSources) && len(ranges) == 0; i++ {
		declared, err := rangeSources[i].read(ctx, client)
		if err != nil {
			return nil, err
		}
		ranges = inUse(declared, ips)
	}
	ranges = append(ranges, ips...)
	slices.SortStableFunc(ranges, func(a, b podRange) int { return cmp.Or(a.Addr().Compare(b.Addr()), cmp.Compare(a.Bits(), b.Bits())) })
	return ranges, nil
}

// inUse returns those of one source's ranges that the pods' IPs bear out. Many network plugins ignore
// the ranges of Nodes, and a few pods may stray from those that a plugin follows, so most pods decide.
// A range of the whole cluster must have a pod too: one with none may be there to route to another cluster.
// With no pod to go by, the ranges of nodes stand.
func inUse(declared, ips []podRange) []podRange {
	byNode := map[string][]podRange{}
	for _, r := range declared {
		byNode[r.node] = append(byNode[r.node], r)
	}
	pods, inside, used := map[string]bool{}, map[int]int{}, map[podRange]bool{} // inside is by an IP family's length
	for _, ip := range ips {
		own := byNode[""]
		if own == nil {
			own = byNode[ip.node]
		}
		if own != nil {
			pods[ip.owner] = true
		}
		if i := slices.IndexFunc(own, func(r podRange) bool { return r.Contains(ip.Addr()) }); i >= 0 {
			inside[ip.Bits()]++
			used[own[i]] = true
		}
	}
	return slices.DeleteFunc(declared, func(r podRange) bool {
		return 2*inside[r.Addr().BitLen()] < len(pods) || r.node == "" && !used[r]
	})
}

// firstOverlap takes two results of readPodRanges.
func firstOverlap(a, b []podRange) (ofA, ofB podRange, found bool) {
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0].Overlaps(b[0].Prefix):
			return a[0], b[0], true
		case a[0].Addr().Less(b[0].Addr()):
			a = a[1:]
		default:
			b = b[1:]
		}
	}
	return podRange{}, podRange{}, false
}
