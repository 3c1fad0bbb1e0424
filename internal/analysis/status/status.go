// Package status judges what replicas and agents report: what a stream is, whether a
// node holds the latest config, and whether a pod is captured as intended. The
// commands, the dashboard and the metrics only put its verdicts into words.
package status

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/server"
)

// LaggingAfter is the lag from which a stream counts as lagging.
const LaggingAfter = time.Second

// KindOf tells a node's proxy and agent from a stream that serves no node, such as that of "ambit get --node".
func KindOf(s server.Stream) ambitv1.Client_Kind {
	switch {
	case s.Node == "" || s.Node == cache.AllNodes || len(s.Types) == 0 || s.ReadOnly:
		return ambitv1.Client_KIND_OTHER
	case slices.Equal(s.Types, []cache.Type{cache.Enrollment}):
		return ambitv1.Client_KIND_AGENT
	case s.Ztunnel:
		return ambitv1.Client_KIND_PROXY
	default:
		return ambitv1.Client_KIND_OTHER
	}
}

// Lag returns for how long a stream has left a push unanswered.
func Lag(s server.Stream, now time.Time) time.Duration {
	if s.Waiting.IsZero() {
		return 0
	}
	return max(now.Sub(s.Waiting), 0)
}

// CompareClients orders by node, kind and ID, and then oldest first.
func CompareClients(a, b *ambitv1.Client) int {
	return cmp.Or(cmp.Compare(a.GetNode(), b.GetNode()), cmp.Compare(a.GetKind(), b.GetKind()), cmp.Compare(a.GetId(), b.GetId()),
		a.GetConnected().AsTime().Compare(b.GetConnected().AsTime()))
}

// CompareNodes orders by name.
func CompareNodes(a, b *ambitv1.Node) int { return cmp.Compare(a.GetName(), b.GetName()) }

// ProxiesOf returns the clients that are proxies.
func ProxiesOf(clients []*ambitv1.Client) []*ambitv1.Client {
	return slices.DeleteFunc(slices.Clone(clients), func(c *ambitv1.Client) bool { return c.GetKind() != ambitv1.Client_KIND_PROXY })
}

// NodeDelivery returns the worst state among the sorted clients of one node, and
// the client that is in it. A client that has reconnected may leave a dead stream
// behind for a while, so only its newest counts.
func NodeDelivery(clients []*ambitv1.Client) (ambitv1.Delivery, *ambitv1.Client) {
	var worst *ambitv1.Client
	for i, c := range clients {
		if !superseded(clients, i) && c.GetDelivery() > worst.GetDelivery() {
			worst = c
		}
	}
	if len(ProxiesOf(clients)) == 0 {
		return ambitv1.Delivery_DELIVERY_DISCONNECTED, nil
	}
	return worst.GetDelivery(), worst
}

// superseded reports whether one of some sorted clients has a newer stream.
func superseded(clients []*ambitv1.Client, i int) bool {
	c := clients[i]
	return i+1 < len(clients) && clients[i+1].GetId() == c.GetId() && clients[i+1].GetKind() == c.GetKind() && clients[i+1].GetNode() == c.GetNode()
}

// A client's description has its newest maxRejections standing rejections, each with up to maxResources names.
const maxRejections, maxResources = 10, 20

func nackOf(r *server.Rejection) *ambitv1.Nack {
	return &ambitv1.Nack{TypeUrl: sanitize.UTF8(r.TypeURL), Reason: sanitize.UTF8(r.Reason), ReasonCut: uint32(r.Cut), Time: timestamppb.New(r.At)}
}

// DescribeLatest judges a stream's delivery of all revisions up to head. It is rejected for as
// long as any rejection stands.
func DescribeLatest(st server.Stream, head uint64) *ambitv1.Client {
	c := Describe(st, head)
	if len(st.Standing) > 0 {
		c.Delivery = ambitv1.Delivery_DELIVERY_REJECTED
	}
	return c
}

// Describe judges a stream's delivery: it must have answered the revision required,
// and have rejected none of the revisions accepted.
func Describe(st server.Stream, required uint64, accepted ...uint64) *ambitv1.Client {
	c := &ambitv1.Client{
		Id: sanitize.UTF8(st.ID), Node: st.Node, Version: st.Version, Kind: KindOf(st), Peer: st.Peer, Connected: timestamppb.New(st.Opened),
		Lag: durationpb.New(Lag(st, time.Now())), Latency: durationpb.New(st.Latency), Delivery: ambitv1.Delivery_DELIVERY_ACKNOWLEDGED,
	}
	if r := st.Rejection; r != nil {
		c.LastNack = nackOf(r)
	}
	for _, r := range st.Standing[max(0, len(st.Standing)-maxRejections):] {
		nack := nackOf(r.Rejection)
		if len(r.Resources) > 0 {
			nack.Resources = &ambitv1.Names{Total: uint32(len(r.Resources))}
			for _, name := range r.Resources[:min(len(r.Resources), maxResources)] {
				nack.Resources.Names = append(nack.Resources.Names, sanitize.UTF8(name))
			}
		}
		c.Rejections = append(c.Rejections, nack)
	}
	switch {
	case !st.Synced:
		c.Delivery = ambitv1.Delivery_DELIVERY_SYNCING
	case slices.ContainsFunc(accepted, st.Rejected):
		c.Delivery = ambitv1.Delivery_DELIVERY_REJECTED
	case !st.Answered(required):
		c.Delivery = ambitv1.Delivery_DELIVERY_BEHIND
	}
	return c
}

// FirstNames counts the distinct names, and keeps the first few in order.
func FirstNames(names []string, most int) *ambitv1.Names {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	return &ambitv1.Names{Names: slices.Clone(names[:min(len(names), most)]), Total: uint32(len(names))}
}
