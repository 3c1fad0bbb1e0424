package watcher

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/kube"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

const (
	// MaxRemotes bounds the remote clusters. Those of the oldest Secrets are read.
	MaxRemotes = 64
	// maxExcess bounds the further ones that are reported as refused.
	maxExcess = 16
)

var errTooMany = fmt.Errorf("the Secrets name more than %d clusters, and this is among the newest", MaxRemotes)

// remotes follows the clusters that the remote Secrets name. Each is read into a store of its
// own, so that none can hold up another or the local one.
type remotes struct {
	opts           Options
	local, secrets *store.Store
	// doubtEnded receives after a Doubt has ended.
	doubtEnded chan struct{}
	tasks      sync.WaitGroup

	mu sync.Mutex
	// ctx is nil until the local cluster has been read, and again at the end.
	ctx  context.Context
	byID map[string]*remote
	// started says that the first batch has been taken.
	started bool
	// late counts the changes at the end of the batch under way that are those of late feeds.
	late int
}

// A remote is one cluster ID. The lock of remotes guards it.
type remote struct {
	id     string
	secret fact.Key
	added  time.Time
	// kubeconfig is the latest in its Secret, and refusal says why that is not used.
	kubeconfig []byte
	refusal    error
	// leaving says that no Secret names it any more.
	leaving bool
	// active is the connection whose facts are in force, and next one that has yet to sync. Either may be nil.
	active, next *connection
	// failingSince is when active was first seen not to deliver, and logged the state that was last logged.
	failingSince time.Time
	logged       RemoteState

	feed
	doubt *doubt
}

// A connection reads a remote cluster with one kubeconfig.
type connection struct {
	kubeconfig []byte
	config     *rest.Config
	source     *kube.Source
	store      *store.Store
	stop       context.CancelFunc
}

// close takes nil.
func (c *connection) close() {
	if c != nil {
		c.stop()
	}
}

func newRemotes(local *store.Store, opts Options) *remotes {
	return &remotes{opts: opts, local: local, secrets: store.New(store.Options{}), doubtEnded: make(chan struct{}, 1), byID: map[string]*remote{}}
}

// newStore returns one for a remote cluster, which has no mesh ConfigMap to wait for.
func (m *remotes) newStore() *store.Store { return m.local.Beside(store.Options{}) }

// start follows the Secrets until ctx ends. It returns once the first batch may leave: when the
// local cluster has been read, and each remote one has too, has failed, or has had its time.
func (m *remotes) start(ctx context.Context) {
	select {
	case <-m.local.Ready():
	case <-ctx.Done():
		return
	}
	m.locked(func() { m.ctx = ctx })
	m.secrets.MarkSynced()
	m.reconcile()
	m.tasks.Go(func() {
		tick := time.NewTicker(time.Second)
		defer tick.Stop()
		for {
			select {
			case <-m.secrets.Ready():
				m.reconcile()
			case <-tick.C:
				m.logStates()
			case <-ctx.Done():
				return
			}
		}
	})
	for deadline := time.Now().Add(m.opts.RemoteTimeout); len(m.syncing()) > 0 && time.Now().Before(deadline) && ctx.Err() == nil; {
		pause.For(ctx, 5*time.Millisecond)
	}
	m.local.Wake()
}

// wait returns once all has stopped. The context of start must have ended.
func (m *remotes) wait() {
	m.locked(func() { m.ctx = nil }) // no task starts from here on
	m.tasks.Wait()
}

func (m *remotes) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

// An offer is one key of a Secret.
type offer struct {
	id         string
	secret     fact.Key
	age        fact.Age
	kubeconfig []byte
}

// offers returns the one that counts for each ID, oldest first. Among several that is the oldest
// with a kubeconfig that can be used, whatever order they came in.
func (m *remotes) offers() (chosen []offer) {
	var all []offer
	for _, c := range m.secrets.Facts(fact.KindSecret) {
		secret := c.Fact.(*fact.RemoteSecret)
		for id, kubeconfig := range secret.Kubeconfigs {
			if id != m.opts.ClusterID {
				all = append(all, offer{id, c.Key, secret.Age, kubeconfig})
			}
		}
	}
	slices.SortFunc(all, func(a, b offer) int {
		return cmp.Or(cmp.Compare(a.age, b.age), a.secret.Compare(b.secret), cmp.Compare(a.id, b.id))
	})
	usable := func(o offer) bool { _, err := kube.ParseKubeconfig(o.kubeconfig); return err == nil }
	for _, o := range all {
		switch i := slices.IndexFunc(chosen, func(c offer) bool { return c.id == o.id }); {
		case i < 0 && len(chosen) < MaxRemotes+maxExcess:
			chosen = append(chosen, o)
		case i >= 0 && !usable(chosen[i]) && usable(o):
			chosen[i] = o
		}
	}
	return chosen
}

// reconcile brings the remotes up to date with the Secrets.
func (m *remotes) reconcile() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx == nil || !m.secrets.HasBatch() {
		return
	}
	m.secrets.Take()
	unnamed := maps.Clone(m.byID)
	for i, o := range m.offers() {
		r := m.byID[o.id]
		if delete(unnamed, o.id); r == nil {
			r = &remote{id: o.id, added: time.Now(), feed: feed{late: !m.started}}
			r.changed.Store(new(r.added))
			m.byID[o.id] = r
		}
		if r.secret, r.leaving = o.secret, false; i >= MaxRemotes {
			m.disconnect(r)
			r.refusal = errTooMany
		} else if r.kubeconfig == nil || !bytes.Equal(r.kubeconfig, o.kubeconfig) {
			m.connect(r, o.kubeconfig)
		}
	}
	for _, r := range unnamed {
		if !r.leaving {
			m.opts.Log.Info("a remote cluster has left", "cluster", r.id)
			m.disconnect(r)
			r.leaving = true
		}
	}
	if m.started {
		m.local.Wake()
	}
}

// disconnect takes a remote's facts out of force.
func (m *remotes) disconnect(r *remote) {
	if r.active != nil {
		empty := m.newStore()
		empty.MarkSynced()
		empty.Supersede(r.store)
		r.store = empty
	}
	r.active.close()
	r.next.close()
	r.active, r.next, r.kubeconfig, r.refusal, r.logged = nil, nil, nil, nil, ""
}

// connect starts to read a remote with a new kubeconfig. The active connection goes on meanwhile.
func (m *remotes) connect(r *remote, kubeconfig []byte) {
	r.next.close()
	if r.kubeconfig, r.next, r.refusal = kubeconfig, nil, nil; r.active != nil && bytes.Equal(r.active.kubeconfig, kubeconfig) {
		return
	}
	c := &connection{kubeconfig: kubeconfig, store: m.newStore()}
	if c.config, r.refusal = kube.ParseKubeconfig(kubeconfig); r.refusal != nil {
		return
	}
	c.config = cmp.Or(m.opts.RemoteConfigs[r.id], c.config)
	// A source's own log speaks of the replica's readiness, which a remote does not touch.
	opts := kube.Options{Reader: m.opts.Reader, StaleAfter: m.opts.StaleAfter, KeepAll: m.opts.Inspect, Log: slog.New(slog.DiscardHandler)}
	if c.source, r.refusal = kube.NewRemote(c.config, c.store, m.localSettings, opts); r.refusal != nil {
		return
	}
	ctx, stop := context.WithCancel(m.ctx)
	r.next, c.stop = c, stop
	m.tasks.Go(func() { _ = c.source.Run(ctx) }) // it ends only with ctx
	m.tasks.Go(func() {
		select {
		case <-c.source.Synced():
			for ctx.Err() == nil && !m.activate(ctx, r, c) {
				pause.For(ctx, time.Second)
			}
		case <-ctx.Done():
		}
	})
}

func (m *remotes) localSettings() (*fact.Mesh, string) {
	mesh, _ := m.local.Fact(m.opts.Reader.MeshKey()).(*fact.Mesh)
	return cmp.Or(mesh, fact.DefaultMesh()), kube.NetworkOf(m.local, m.opts.Reader)
}

// activate puts a connection that has synced in the place of the active one, and reports whether
// it is done. No batch is taken from the old one while the new one shows that it is not behind that.
func (m *remotes) activate(ctx context.Context, r *remote, c *connection) bool {
	var replaces bool
	var old *store.Store
	m.locked(func() { replaces, old, r.holds = r.active != nil, r.store, r.holds+1 })
	var err error
	if replaces {
		err = c.source.Confirm(ctx, time.Now())
	}
	if err == nil && old != nil { // if r.store is another by now, c has been closed
		c.store.Supersede(old)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if r.holds--; err == nil && r.next == c {
		r.active.close()
		if r.active, r.store, r.next, r.failingSince = c, c.store, nil, (time.Time{}); replaces {
			m.opts.Log.Info("a remote cluster is read with its new kubeconfig", "cluster", r.id)
		}
	}
	m.local.Wake()
	return r.next != c
}

// RemoteConfig returns how a remote cluster is reached, or nil if it has never been read. It
// must not be changed, and is another once the cluster's kubeconfig has been replaced.
func (w *Watcher) RemoteConfig(id string) (config *rest.Config) {
	if m := w.remotes; m != nil {
		m.locked(func() {
			if r := m.byID[id]; r != nil && r.active != nil {
				config = r.active.config
			}
		})
	}
	return config
}

// RemoteFacts is Facts for the remote clusters.
func (w *Watcher) RemoteFacts() (facts []fact.Change) {
	if w.remotes == nil {
		return nil
	}
	stores := map[string]*store.Store{}
	w.remotes.locked(func() {
		for id, r := range w.remotes.byID {
			if r.active != nil {
				stores[id] = r.active.store
			}
		}
	})
	for id, s := range stores {
		facts = append(facts, inCluster(id, s.Facts())...)
	}
	return facts
}
