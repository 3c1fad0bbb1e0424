package kube

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

const (
	// rescopeGap paces the search for the namespaces that have a global Service.
	rescopeGap = 20 * time.Millisecond
	// optionalRetry is how often an optional kind that is forbidden is asked for again.
	optionalRetry = time.Minute
)

// A Local gives the settings and the network of the cluster for which a remote one is read.
type Local func() (mesh *fact.Mesh, network string)

// WatchSecrets has the remote Secrets read into a store of their own. It must be called before Run.
func (s *Source) WatchSecrets(secrets *store.Store) {
	inf := s.addInformer(kinds.RemoteSecret, fact.Key{Namespace: s.opts.Reader.MeshKey().Namespace})
	inf.store, inf.selector = secrets, fact.RemoteSecretSelector
}

// NewRemote returns a Source of a remote cluster. Its store has a *fact.Cluster under
// fact.ClusterKey(""), and no key names the cluster.
func NewRemote(cfg *rest.Config, facts *store.Store, local Local, opts Options) (*Source, error) {
	s, err := newSource(cfg, facts, opts)
	if err != nil {
		return nil, err
	}
	s.scoper = &scoper{Source: s, local: local, changed: make(chan struct{}, 1), linked: map[string]bool{}}
	for _, k := range kinds.Remote {
		inf := s.addInformer(k, fact.Key{})
		// Istio's own account for remote readers may not read RuntimeClasses.
		inf.scoper, inf.optional = s.scoper, k.Name == fact.KindRuntimeClass
	}
	return s, nil
}

// A scope is the namespaces whose pods and EndpointSlices are kept. It never changes.
type scope struct {
	all        bool
	namespaces map[string]bool
}

func (s *scope) has(namespace string) bool { return s == nil || s.all || s.namespaces[namespace] }

// A scoper decides what is kept of a remote cluster. On the local network, that is everything.
// On another, pods matter only to global Services, so those of other namespaces are dropped as
// they arrive. When a namespace gains its first global Service, both kinds are listed again.
type scoper struct {
	*Source
	local   Local
	changed chan struct{}
	// wanted is nil until the Namespaces and the Services have been listed.
	wanted atomic.Pointer[scope]
	// network is the cluster's, as of the last search.
	network atomic.Pointer[string]

	mu sync.Mutex
	// linked has the namespaces whose pods some kept slice of another namespace has listed.
	linked map[string]bool
}

// maxLinked bounds scoper.linked, which has names that need not exist.
const maxLinked = 4096

func (inf *informer) isScoped() bool {
	return inf.scoper != nil && (inf.kind.Name == fact.KindPod || inf.kind.Name == fact.KindEndpointSlice)
}

// Rescope says that the Local may have changed.
func (s *Source) Rescope() {
	select {
	case s.scoper.changed <- struct{}{}:
	default:
	}
}

// note follows an item that has been stored.
func (s *scoper) note(item store.Item) {
	if item.Key.Kind == fact.KindNamespace || item.Key.Kind == fact.KindService {
		s.Rescope()
	}
	slice, ok := item.Fact.(*fact.EndpointSlice)
	if !ok {
		return
	}
	for _, pod := range slice.Pods {
		if pod.Namespace != item.Key.Namespace {
			s.mu.Lock()
			if !s.linked[pod.Namespace] && len(s.linked) < maxLinked {
				s.linked[pod.Namespace] = true
				s.Rescope()
			}
			s.mu.Unlock()
		}
	}
}

// noteList follows a list that has been stored.
func (s *scoper) noteList(inf *informer, items []store.Item) {
	for _, item := range items {
		s.note(item)
	}
	if inf.listed.Store(inf.listing.Load()); inf.kind.Name == fact.KindPod {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.putCluster(inf.listed.Load().all && s.wanted.Load().all)
	}
}

func (s *scoper) putCluster(whole bool) {
	s.store.Put(store.Item{Key: fact.ClusterKey(""), Fact: &fact.Cluster{Whole: whole}})
}

// needed returns the least scope that will do.
func (s *scoper) needed() *scope {
	mesh, localNetwork := s.local()
	network := NetworkOf(s.store, s.opts.Reader)
	if s.network.Store(&network); network == localNetwork || s.opts.KeepAll {
		return &scope{all: true}
	}
	need, namespaces := &scope{namespaces: map[string]bool{}}, map[string]fact.Labels{}
	for _, c := range s.store.Facts(fact.KindNamespace) {
		if labels := c.Fact.(*fact.Namespace).Labels; mesh.Discovers(labels) {
			if namespaces[c.Key.Name] = labels; s.linked[c.Key.Name] {
				need.namespaces[c.Key.Name] = true
			}
		}
	}
	for _, c := range s.store.Facts(fact.KindService) {
		if labels, ok := namespaces[c.Key.Namespace]; ok && !need.has(c.Key.Namespace) && mesh.IsGlobal(labels, c.Fact.(*fact.Service).Labels) {
			need.namespaces[c.Key.Namespace] = true
		}
	}
	return need
}

// NetworkOf returns the network of the cluster in a store.
func NetworkOf(facts *store.Store, reader fact.Reader) string {
	if ns, ok := facts.Fact(fact.Key{Kind: fact.KindNamespace, Name: reader.MeshKey().Namespace}).(*fact.Namespace); ok {
		return ns.Labels.Get(fact.LabelNetwork)
	}
	return ""
}

// rescope has the scoped kinds listed again if the scope must change. A namespace stays in it for
// as long as it exists, so that a label which comes and goes costs one list.
func (s *scoper) rescope() {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, next := s.wanted.Load(), s.needed()
	if old != nil && old.all == next.all {
		grows := false
		for name := range next.namespaces {
			grows = grows || !old.has(name)
		}
		if !grows {
			return
		}
		maps.Copy(next.namespaces, old.namespaces)
		maps.DeleteFunc(next.namespaces, func(name string, _ bool) bool {
			return s.store.Fact(fact.Key{Kind: fact.KindNamespace, Name: name}) == nil
		})
	}
	s.wanted.Store(next)
	s.putCluster(false)
	for _, inf := range s.informers {
		if inf.isScoped() {
			inf.health.cancelRequests()
		}
	}
}

func (s *scoper) run(ctx context.Context) {
	for pause.For(ctx, rescopeGap) {
		select {
		case <-s.changed:
			s.rescope()
		case <-ctx.Done():
		}
	}
}

var errRescoping = errors.New("the pods of a new global Service have not been listed yet")

// settled returns nil once all that the scope needs has been listed.
func (s *scoper) settled(ctx context.Context) error {
	listed := func() bool {
		for _, inf := range s.informers {
			if inf.isScoped() && inf.listed.Load() != s.wanted.Load() {
				return false
			}
		}
		return true
	}
	for range 3 { // new slices can name further namespaces
		if s.rescope(); listed() {
			return nil
		} else if !poll(ctx, metadataTimeout, listed) {
			break
		}
	}
	return errRescoping
}

// runRemote is the rest of Run for a remote cluster.
func (s *Source) runRemote(ctx context.Context, wg *sync.WaitGroup) {
	if !s.start(ctx, wg, func(inf *informer) bool { return !inf.isScoped() }) {
		return
	}
	s.scoper.rescope()
	wg.Go(func() { s.scoper.run(ctx) })
	if !s.start(ctx, wg, (*informer).isScoped) {
		return
	}
	for s.scoper.settled(ctx) != nil {
		if ctx.Err() != nil {
			return
		}
	}
	wg.Go(func() { s.runRounds(ctx) })
	s.markSynced()
}

// Network returns that of a remote cluster which has synced. It never waits.
func (s *Source) Network() string { return *s.scoper.network.Load() }

// Synced is closed once every kind has been listed.
func (s *Source) Synced() <-chan struct{} { return s.synced }
