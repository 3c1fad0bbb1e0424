// Package kube fills a store from a Kubernetes API server.
//
// Each kind has an informer, which runs a client-go Reflector and never keeps a whole
// object. No failure empties a kind: its facts stay until a list succeeds, or
// until its CRD is confirmed gone. Every list is a consistent read, so none can
// roll facts back. A monitor tells a stuck watch from an API server that is unavailable.
//
// A watch can be late without any sign of it. Confirm finds out, by consistent reads.
package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

const (
	// watchesPerStale is how many times a healthy watch is renewed within StaleAfter.
	watchesPerStale = 4
	// pollInterval paces the probes of the API server.
	pollInterval = 2 * time.Second
)

// Options are those of watcher.Options, with defaults filled in.
type Options struct {
	Reader     fact.Reader
	StaleAfter time.Duration
	// KeepAll keeps every pod of a remote cluster, whatever its network.
	KeepAll bool
	Log     *slog.Logger
}

// A Source watches one cluster.
type Source struct {
	opts      Options
	api       *api
	store     *store.Store
	informers []*informer

	webhooks  webhooks
	confirmer *confirmer
	scoper    *scoper // nil for the local cluster
	synced    chan struct{}

	mu               sync.Mutex
	starting         error // why the first sync is not over, once every kind is listed
	unavailable      error // why the last probe failed
	unavailableSince time.Time
}

// New returns a Source that has not made any request yet.
func New(cfg *rest.Config, facts *store.Store, opts Options) (*Source, error) {
	s, err := newSource(cfg, facts, opts)
	if err != nil {
		return nil, err
	}
	for _, k := range kinds.All {
		var only fact.Key
		if k.Name == fact.KindMesh {
			only = opts.Reader.MeshKey()
		}
		s.addInformer(k, only)
	}
	return s, nil
}

func newSource(cfg *rest.Config, facts *store.Store, opts Options) (*Source, error) {
	if least := watchesPerStale * time.Second; opts.StaleAfter < least {
		return nil, fmt.Errorf("a watch cannot be called stale after %v; the least is %v", opts.StaleAfter, least)
	}
	api, err := newAPI(cfg)
	if err != nil {
		return nil, fmt.Errorf("configure the Kubernetes client: %w", err)
	}
	return &Source{opts: opts, api: api, store: facts, confirmer: newConfirmer(), synced: make(chan struct{}), starting: errors.New("finishing the first sync")}, nil
}

func (s *Source) addInformer(k *kinds.Kind, only fact.Key) *informer {
	inf := &informer{kind: k, only: only, protobuf: decoderFor(k), api: s.api, store: s.store, opts: s.opts, health: newHealth(k, only.Namespace, s.opts.Log)}
	inf.health.resetSilence()
	s.informers = append(s.informers, inf)
	return inf
}

// Run fills the store until ctx ends.
func (s *Source) Run(ctx context.Context) error {
	defer s.api.close()
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { s.monitor(ctx) })
	if s.scoper != nil {
		s.runRemote(ctx, &wg)
		return nil
	}
	if !s.start(ctx, &wg, func(*informer) bool { return true }) || !s.awaitWebhooks(ctx) {
		return nil
	}
	wg.Go(func() { s.pollWebhooks(ctx) })
	wg.Go(func() { s.runRounds(ctx) })
	if !s.opts.Reader.Multicluster {
		s.reportRemoteClusters(ctx)
	}
	s.markSynced()
	return nil
}

// start runs some informers, and reports whether they have synced before ctx ends.
func (s *Source) start(ctx context.Context, wg *sync.WaitGroup, some func(*informer) bool) bool {
	chosen := slices.DeleteFunc(slices.Clone(s.informers), func(inf *informer) bool { return !some(inf) })
	for _, inf := range chosen {
		inf.health.resetSilence()
		wg.Go(func() { inf.run(ctx) })
		wg.Go(func() { inf.audit(ctx, s.confirmer) })
	}
	for _, inf := range chosen {
		select {
		case <-inf.health.synced:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (s *Source) markSynced() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store.MarkSynced()
	s.starting = nil
	close(s.synced)
}

// monitor restarts silent informers, but only while the API server answers.
func (s *Source) monitor(ctx context.Context) {
	for pause.For(ctx, min(pollInterval, s.opts.StaleAfter/8)) {
		asked := time.Now()
		err := s.api.ready(ctx)
		if ctx.Err() != nil {
			return
		}
		if refused(err) {
			err = nil // a refusal is an answer
		}
		s.setUnavailable(err, asked)
		for _, inf := range s.informers {
			if err != nil {
				inf.health.resetSilence()
			} else {
				inf.health.warnIfFailing()
				inf.health.restartIfSilent(s.opts.StaleAfter)
			}
		}
	}
}

func (s *Source) setUnavailable(err error, asked time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err == nil && s.unavailable != nil:
		s.opts.Log.Info("the API server is back", "after", time.Since(s.unavailableSince).Round(time.Second))
		for _, inf := range s.informers {
			if !inf.position.snapshot().valid {
				inf.health.cancelRequests() // a request that was made during the outage may never be answered
			}
		}
	case err != nil && s.unavailable == nil:
		s.opts.Log.Warn("the API server is unavailable; the last known state stays in force", "error", err)
		s.unavailableSince = asked
	}
	if s.unavailable = err; err != nil {
		s.api.outages.Add(1)
	}
}

// Status does no I/O.
func (s *Source) Status() store.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	var status store.Status
	if s.unavailable != nil {
		status.Degraded = fmt.Errorf("the API server is unavailable: %w", s.unavailable)
		status.Staleness = time.Since(s.unavailableSince)
	}
	var reasons, waiting []string
	var missing missingRights
	for _, inf := range s.informers {
		h := inf.health.status()
		status.Degraded, status.Cause = cmp.Or(status.Degraded, h.Degraded), cmp.Or(status.Cause, h.Cause)
		status.Staleness = max(status.Staleness, h.Staleness)
		if rights, ok := errors.AsType[missingRights](h.Unready); ok {
			missing = append(missing, rights...)
		} else if h.Unready != nil {
			reasons = append(reasons, h.Unready.Error())
		} else if !inf.health.hasSynced() {
			waiting = append(waiting, inf.kind.Resource)
		}
	}
	if len(missing) > 0 {
		reasons = append(reasons, missing.Error())
	}
	if len(waiting) > 0 {
		reason := "waiting for the first list of " + strings.Join(waiting, ", ")
		if status.Degraded != nil {
			reason += ": " + status.Degraded.Error()
			status.Cause = cmp.Or(status.Cause, causeOf(status.Degraded))
		}
		reasons = append(reasons, reason)
	}
	if len(reasons) > 0 {
		status.Unready = errors.New(strings.Join(reasons, "; "))
	} else {
		status.Unready = s.starting
	}
	return status
}

// reportRemoteClusters is best effort: ambit need not be allowed to list Secrets.
func (s *Source) reportRemoteClusters(ctx context.Context) {
	namespace := s.opts.Reader.MeshKey().Namespace
	body, err := fetch(ctx, probeTimeout, s.api.get("/api/v1/namespaces", namespace, "secrets").
		SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").
		Param("labelSelector", fact.RemoteSecretSelector).Param("limit", pageSize))
	var secrets metav1.PartialObjectMetadataList
	if err != nil || json.Unmarshal(body, &secrets) != nil {
		return
	}
	for _, secret := range secrets.Items {
		object := "Secret " + namespace + "/" + secret.Name
		s.store.Put(store.ReportItem(object, fact.Finding{
			Code:   fact.CodeRemoteCluster,
			Object: object,
			Effect: "It joins another cluster to the mesh, but ambit reads only this one, so its proxies do not learn of that cluster's workloads.",
			Fix:    "Run ambit with --multicluster.",
		}))
	}
}
