package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/cli/multicluster"
)

// pageTimeout bounds the request for one page of Nodes or Pods.
const pageTimeout = 30 * time.Second

// A podRange is a node's range for pods, or one IP of a pod, since many network plugins ignore the former.
type podRange struct {
	netip.Prefix
	owner string
}

func (r podRange) String() string {
	if r.IsSingleIP() {
		return fmt.Sprintf("%s of %s", r.Addr(), r.owner)
	}
	return fmt.Sprintf("%s of %s", r.Prefix, r.owner)
}

// readPodRanges returns a cluster's ranges in the order of their first addresses.
func readPodRanges(ctx context.Context, config *rest.Config) (ranges []podRange, err error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Timeout = -1, pageTimeout
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	err = multicluster.Each(ctx, client.Resource(corev1.SchemeGroupVersion.WithResource("nodes")), func() *corev1.Node { return &corev1.Node{} }, func(node *corev1.Node) {
		for _, text := range node.Spec.PodCIDRs {
			if prefix, err := netip.ParsePrefix(text); err == nil {
				ranges = append(ranges, podRange{prefix.Masked(), "the node " + node.Name})
			}
		}
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list its nodes: %w", err)
	}
	err = multicluster.Each(ctx, client.Resource(corev1.SchemeGroupVersion.WithResource("pods")), func() *corev1.Pod { return &corev1.Pod{} }, func(pod *corev1.Pod) {
		if pod.Spec.HostNetwork || multicluster.Finished(pod) {
			return
		}
		for _, ip := range pod.Status.PodIPs {
			if addr, err := netip.ParseAddr(ip.IP); err == nil {
				ranges = append(ranges, podRange{netip.PrefixFrom(addr, addr.BitLen()), "the pod " + pod.Namespace + "/" + pod.Name})
			}
		}
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list its pods: %w", err)
	}
	slices.SortStableFunc(ranges, func(a, b podRange) int { return cmp.Or(a.Addr().Compare(b.Addr()), cmp.Compare(a.Bits(), b.Bits())) })
	return ranges, nil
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
