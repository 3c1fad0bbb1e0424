package clustergen

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

const systemNamespace = "istio-system"

var (
	namespaces   = []string{systemNamespace, "ns-a", "ns-b", "ns-c", "ns-d"}
	nodes        = []string{"node-1", "node-2", "node-3"}
	apps         = []string{"web", "api", "db"}
	serviceNames = []string{"web", "api", "db", "cache", "wp-1"}
	gatewayNames = []string{"wp-1", "wp-2"}
	portNames    = []string{"http", "grpc", "tcp-db", "dns", "metrics"}
	accounts     = []string{"", "default", "web", "api"}
	networks     = []string{"net-1", "net-2"}
)

func pick[T any](c *Cluster, items ...T) T { return items[c.rand.IntN(len(items))] }

// some returns from least to most distinct items, in random order.
func some[T any](c *Cluster, least, most int, items ...T) []T {
	n := least + c.rand.IntN(most-least+1)
	if n == 0 {
		return nil
	}
	items = slices.Clone(items)
	c.rand.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items[:n:n]
}

// maybe returns one of the items, percent times in a hundred, and otherwise the zero value.
func maybe[T any](c *Cluster, percent int, items ...T) (item T) {
	if c.chance(percent) {
		return pick(c, items...)
	}
	return item
}

func (c *Cluster) chance(percent int) bool { return c.rand.IntN(100) < percent }

// set gives a key one of the values, percent times in a hundred, and otherwise removes it.
func (c *Cluster) set(m *map[string]string, key string, percent int, values ...string) {
	if c.chance(percent) {
		if *m == nil {
			*m = map[string]string{}
		}
		(*m)[key] = pick(c, values...)
	} else if delete(*m, key); len(*m) == 0 {
		*m = nil
	}
}

// vary redraws all aspects of a new object, and one of an object that exists.
func (c *Cluster) vary(o metav1.Object, aspects ...func()) {
	if o.GetUID() != "" {
		aspects = some(c, 1, 1, aspects...)
	}
	for _, aspect := range aspects {
		aspect()
	}
}

// namespace picks one that exists. Two of them get most of the objects.
func (c *Cluster) namespace() string {
	for {
		name := maybe(c, 55, "ns-a", "ns-a", "ns-b")
		if name == "" {
			name = pick(c, namespaces...)
		}
		if c.objects[fact.Key{Kind: fact.KindNamespace, Name: name}] != nil {
			return name
		}
	}
}

// workloadIPs returns addresses that pods, entries and endpoints all draw from.
func (c *Cluster) workloadIPs() (v4, v6 string) {
	n := 1 + c.rand.IntN(40)
	return fmt.Sprintf("10.0.0.%d", n), fmt.Sprintf("fd00:10::%d", n)
}

func (c *Cluster) selector() (labels map[string]string) {
	c.set(&labels, "version", 20, "v1", "v2", "")
	if labels == nil || c.chance(60) {
		c.set(&labels, "app", 100, apps...)
	}
	return labels
}

// workloadLabels draws the labels that select and name a workload.
func (c *Cluster) workloadLabels(labels *map[string]string) {
	c.set(labels, "app", 90, apps...)
	c.set(labels, "version", 55, "v1", "v1", "v2", "")
	c.set(labels, "app.kubernetes.io/name", 8, "shop", "")
	c.set(labels, "app.kubernetes.io/version", 8, "1.2")
	c.set(labels, "service.istio.io/canonical-name", 5, "store", "")
	c.set(labels, "service.istio.io/canonical-revision", 5, "r7")
	c.set(labels, fact.LabelWorkloadName, 5, "named", "")
	c.set(labels, fact.LabelTunnel, 8, "http", "http", "other")
	c.set(labels, fact.LabelGatewayName, 12, gatewayNames...)
}

func (c *Cluster) waypointLabels(labels *map[string]string, percent int) {
	c.set(labels, fact.LabelUseWaypoint, percent, "wp-1", "wp-1", "wp-1", "wp-1", "wp-2", "wp-2", "none", "missing", "")
	c.set(labels, fact.LabelWaypointNamespace, 15, "ns-a", "ns-a", "ns-b", systemNamespace, "")
}

// serviceMeta draws what Services, ServiceEntries and their Namespaces have in common.
func (c *Cluster) serviceMeta(m *metav1.ObjectMeta) {
	c.set(&m.Labels, fact.LabelCanary, 40, "wp-1", "wp-2", "wp-2", "wp-2", "wp-2", "none", "")
	c.set(&m.Labels, fact.LabelCanaryNamespace, 15, "ns-a", "ns-b", "")
	c.set(&m.Labels, fact.LabelIngressUseWaypoint, 25, "true", "True", "1", "false", "yes")
	c.set(&m.Labels, fact.LabelGatewayManaged, 6, "istio.io-mesh-controller", "istio.io-eastwest-controller", "other")
	c.set(&m.Annotations, fact.AnnotationCanaryWeight, 50, "0", "10", "+25", "50", "100", "101", "-1", "half", "")
	c.set(&m.Annotations, fact.AnnotationTrafficDistribution, 20, "PreferClose", "prefersamezone", "PreferSameNode", "Anywhere", "")
}
