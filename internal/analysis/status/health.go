package status

import (
	"cmp"
	"maps"
	"slices"
	"time"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// NodeHealth is the worst state among a node's proxies and agents.
type NodeHealth struct {
	Name         string
	Lag, Latency time.Duration
	// Syncing means that one has not answered its first state.
	Syncing bool
	// LastNack is zero if none has sent a NACK.
	LastNack time.Time
}

// Health returns that of each node with a client, sorted by name. The clients that
// serve no node are under the name "".
func Health(clients []*ambitv1.Client) []NodeHealth {
	nodes := map[string]NodeHealth{}
	for _, c := range clients {
		name := ServedNode(c)
		h := nodes[name]
		h.Name, h.Lag, h.Latency = name, max(h.Lag, c.GetLag().AsDuration()), max(h.Latency, c.GetLatency().AsDuration())
		h.Syncing = h.Syncing || c.GetDelivery() == ambitv1.Delivery_DELIVERY_SYNCING
		if nack := c.GetLastNack(); nack != nil && nack.GetTime().AsTime().After(h.LastNack) {
			h.LastNack = nack.GetTime().AsTime()
		}
		nodes[name] = h
	}
	return slices.SortedFunc(maps.Values(nodes), func(a, b NodeHealth) int { return cmp.Compare(a.Name, b.Name) })
}

// ServedNode returns the node of a proxy or an agent, and "" for any other client.
func ServedNode(c *ambitv1.Client) string {
	if c.GetKind() == ambitv1.Client_KIND_OTHER {
		return ""
	}
	return c.GetNode()
}
