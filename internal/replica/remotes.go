package replica

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/replica/auth"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// remoteClusters is a replica as a server.Remotes, and authenticates the callers of remote clusters.
type remoteClusters struct {
	*Replica
	id, domain  string
	matchIstiod bool
	// edits has the time of each service's latest change, and forgotten the latest that it has dropped.
	edits     *lru.Cache[string, time.Time]
	forgotten atomic.Pointer[time.Time]
	// authOptions are those of the local cluster.
	authOptions auth.Options

	gatesMu sync.Mutex
	gates   map[string]*gate
}

// A gate checks the callers of one remote cluster against that cluster. Each has its own queues,
// so that a slow cluster delays no other's callers.
type gate struct {
	config *rest.Config
	api    *kubeapi.Client
	auth   *auth.Authenticator
}

func newRemoteClusters(r *Replica, opts pushgen.Options) *remoteClusters {
	m := &remoteClusters{Replica: r, id: cmp.Or(opts.ClusterID, "Kubernetes"), domain: cmp.Or(opts.ClusterDomain, "cluster.local"), gates: map[string]*gate{}}
	m.matchIstiod = opts.MatchIstiod
	m.forgotten.Store(new(time.Time))
	m.edits, _ = lru.NewWithEvict(maxEdits, func(_ string, at time.Time) { m.forgotten.Store(&at) }) // only a size below one fails
	return m
}

// gate returns nil for a cluster that is not being read.
func (m *remoteClusters) gate(id string) *gate {
	config := m.Watcher.RemoteConfig(id)
	if config == nil {
		return nil
	}
	m.gatesMu.Lock()
	defer m.gatesMu.Unlock()
	if g := m.gates[id]; g != nil && g.config == config {
		return g
	}
	maps.DeleteFunc(m.gates, func(id string, g *gate) bool {
		outdated := g.config != m.Watcher.RemoteConfig(id)
		if outdated {
			g.api.Close()
		}
		return outdated
	})
	api, err := kubeapi.New(config)
	if err != nil {
		return nil // the watcher has made a client of the same
	}
	opts := m.authOptions
	opts.ClusterID, opts.Remote, opts.Log = id, true, m.log.With("cluster", id)
	opts.Pod = func(ref fact.PodRef) *fact.Pod {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.gen.PodIn(id, ref)
	}
	m.gates[id] = &gate{config, api, auth.New(api, opts)}
	return m.gates[id]
}

func (m *remoteClusters) close() {
	m.gatesMu.Lock()
	defer m.gatesMu.Unlock()
	for _, g := range m.gates {
		g.api.Close()
	}
}

// authenticate has a call's token reviewed by the cluster that its header clusterid names.
func (m *remoteClusters) authenticate(ctx context.Context) (server.Caller, error) {
	ids := metadata.ValueFromIncomingContext(ctx, "clusterid")
	if len(ids) == 0 || ids[0] == "" || ids[0] == m.id {
		return m.auth.Call(ctx)
	}
	g := m.gate(ids[0])
	if g == nil {
		return server.Caller{}, status.Errorf(codes.Unauthenticated,
			"the header clusterid is %.64q, which is neither this server's cluster nor one that it has read", ids[0])
	}
	return g.auth.Call(ctx)
}

// nodeRuns is NodeRuns for a remote cluster. Of one on another network the watch lacks most pods,
// so its API server is asked.
func (m *remoteClusters) nodeRuns(ctx context.Context, id, node, namespace, account string) bool {
	m.mu.Lock()
	runs, whole := m.gen.NodeRuns(id, node, namespace, account), m.gen.WhyNotAgents(id) == nil
	m.mu.Unlock()
	g := m.gate(id)
	if runs || whole || g == nil || node == "" || len(validation.IsDNS1123Label(namespace)) > 0 {
		return runs
	}
	query := url.Values{"fieldSelector": {fields.OneTermEqualSelector("spec.nodeName", node).String()}}
	pods, err := kubeapi.Get[corev1.PodList](ctx, g.api, kubeapi.Core(namespace, "pods?"+query.Encode()))
	return err == nil && slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool {
		pod := fact.NewPod(&p)
		return pod != nil && pod.Node == node && cmp.Or(pod.ServiceAccount, "default") == account
	})
}

// Confirm is for a caller of that cluster, whose own pods and policies are at stake.
func (m *remoteClusters) Confirm(ctx context.Context, cluster string, since time.Time) error {
	return m.Watcher.ConfirmRemote(ctx, cluster, since)
}

// Admit turns away a caller for which the view would be wrong.
func (m *remoteClusters) Admit(c *server.Caller) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.admitLocked(c)
}

func (m *remoteClusters) admitLocked(c *server.Caller) error {
	if c.Role == server.Agent {
		return m.gen.WhyNotAgents(c.Cluster)
	}
	return m.gen.WhyNotProxy(c.Cluster, c.Node)
}

// beforeCommit is called, under the pipeline's lock, with what a batch other than the first comes to.
func (m *remoteClusters) beforeCommit(result pushgen.Result, batch watcher.Batch) {
	if result.MembersChanged {
		m.Server.Readmit(m.admitLocked)
	}
	if !batch.Late { // a proxy from another replica has had that already
		m.noteEdits(result.Changes, batch.Taken)
	}
}
