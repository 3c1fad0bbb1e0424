package replica

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
)

// maxEdits bounds the services whose latest change is remembered.
const maxEdits = 1 << 14

// podInfix follows the cluster in the name of a pod's workload.
const podInfix = "//Pod/"

// Prepare has the remote clusters confirmed while the local one is.
func (m *remoteClusters) Prepare(since time.Time) { m.Watcher.AskRemotes(since) }

// Spare leaves a resuming proxy what it holds of the remote clusters that cannot be confirmed. It
// may come from a replica that has a newer state of them, and refusing it would hold up local policy.
func (m *remoteClusters) Spare(ctx context.Context, caller *server.Caller, since time.Time) cache.Spare {
	doubts := m.Watcher.Doubts(ctx, since)
	if len(doubts) == 0 {
		return nil
	}
	own := m.id
	if caller != nil && caller.Cluster != "" {
		own = caller.Cluster
	}
	// backed has the services, and the namespaces, in which the proxy keeps a workload.
	backed := map[string]bool{}
	return func(name string, held bool, current cache.Current) bool {
		// A service that is not here has been deleted, unless it may have endpoints in a cluster in doubt.
		if namespace, _, _ := strings.Cut(name, "/"); isService(name) && current.Traits(name) == nil && !backed[name] && !backed[namespace] {
			return false
		}
		// What the proxy holds may be a twin of a pod on its node, which pushgen cannot rename unseen.
		if id, pod, ok := strings.Cut(name, podInfix); ok && held && !m.matchIstiod && id != own && current.OnNode(own+podInfix+pod) {
			return false
		}
		spared := slices.ContainsFunc(doubts, func(d watcher.Doubt) bool {
			select {
			case <-d.Ended:
				return false
			default:
				return m.spares(d, name, held, current.Traits)
			}
		})
		if spared && held && !isService(name) {
			backed[backs(name)] = true
		}
		return spared
	}
}

func isService(name string) bool { return strings.Count(name, "/") == 1 }

// backs returns the service of a split-horizon workload, and the namespace of a pod or an endpoint.
func backs(workload string) string {
	if strings.Contains(workload, pushgen.SplitHorizonInfix) {
		return pushgen.ServiceOfHorizon(workload)
	}
	for range 3 { // its cluster, group and kind
		_, workload, _ = strings.Cut(workload, "/")
	}
	namespace, _, _ := strings.Cut(workload, "/")
	return namespace
}

// spares reports whether a client's version of an Address may owe something to a cluster in doubt.
// A client's names are all there is to go by, since ztunnel up to 1.30 gives no versions.
func (m *remoteClusters) spares(d watcher.Doubt, name string, held bool, current func(string) *cache.Traits) bool {
	first, rest, _ := strings.Cut(name, "/")
	switch {
	case isService(name):
		// A proxy must not miss that another cluster has given a service a waypoint, since its calls go there.
		now := current(name)
		return m.mayBeBehind(d, name, now) && (now != nil && now.Origin == d.ID || held && (now == nil || len(now.Waypoints) == 0))
	case strings.HasPrefix(name, pushgen.GatewayPrefix):
		network, _, _ := strings.Cut(rest, "/")
		return current(name) == nil && (!d.Read || network == d.Network)
	case strings.HasPrefix(name[len(first):], pushgen.SplitHorizonInfix):
		// Without the identities in its service, one would fail each call that it is given.
		service := pushgen.ServiceOfHorizon(name)
		return (d.Read && first == d.Network || !d.Read && (held || current(name) == nil)) && m.mayBeBehind(d, service, current(service))
	default:
		return first == d.ID
	}
}

// mayBeBehind reports whether a service is, or may be, global, and has had no change here since
// the cluster in doubt last had one. A later change has another cause, and must not wait.
func (m *remoteClusters) mayBeBehind(d watcher.Doubt, service string, now *cache.Traits) bool {
	namespace, host, _ := strings.Cut(service, "/")
	if now == nil && !strings.HasSuffix(host, "."+namespace+".svc."+m.domain) || now != nil && !now.IsGlobal {
		return false
	}
	edited, known := m.edits.Peek(service)
	if !known {
		edited = *m.forgotten.Load()
	}
	return !edited.After(d.Changed())
}

// noteEdits records the services that a batch, taken at a time, has changed or removed. It comes
// before the commit, which has those services and their split-horizon workloads reviewed.
func (m *remoteClusters) noteEdits(changes []cache.Change, taken time.Time) {
	for _, c := range changes {
		if c.Type == cache.Address && isService(c.Name) && m.Cache.Differs(c) {
			m.edits.Add(c.Name, taken)
		}
	}
}

// reviewSpared has clients sent what they were spared, as the doubts end, until ctx does.
func (m *remoteClusters) reviewSpared(ctx context.Context) {
	for {
		select {
		case <-m.Watcher.DoubtEnded():
			m.Cache.ReviewSpared(ctx)
		case <-ctx.Done():
			return
		}
	}
}
