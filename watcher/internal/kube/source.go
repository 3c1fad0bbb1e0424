// Package kube fills a store from a Kubernetes API server.
//
// Each kind has a feed, which runs a client-go Reflector and never keeps a whole
// object. No failure empties a kind: its facts stay until a list succeeds, or
// until its CRD is confirmed gone. Every list is a consistent read, so none can
// roll facts back. A monitor tells a stuck watch from an API server that is away.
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
	Log        *slog.Logger
}

// A Source watches one cluster.
type Source struct {
	opts  Options
	api   *api
	store *store.Store
	feeds []*feed

	webhooks  webhooks
	confirmer *confirmer

	mu        sync.Mutex
	starting  error // why the first sync is not over, once every kind is listed
	away      error // why the last probe failed
	awaySince time.Time
}

// New returns a Source that has not made any request yet.
func New(cfg *rest.Config, facts *store.Store, opts Options) (*Source, error) {
	if least := watchesPerStale * time.Second; opts.StaleAfter < least {
		return nil, fmt.Errorf("a watch cannot be called stale after %v; the least is %v", opts.StaleAfter, least)
	}
	api, err := newAPI(cfg)
	if err != nil {
		return nil, fmt.Errorf("configure the Kubernetes client: %w", err)
	}
	s := &Source{opts: opts, api: api, store: facts, confirmer: newConfirmer(), starting: errors.New("finishing the first sync")}
	for _, k := range kinds.All {
		var only fact.Key
		if k.Name == fact.KindMesh {
			only = opts.Reader.MeshKey()
		}
		s.feeds = append(s.feeds, &feed{kind: k, only: only, api: api, store: facts, opts: opts, state: newState(k, only.Namespace, opts.Log)})
	}
	return s, nil
}

// Run fills the store until ctx ends.
func (s *Source) Run(ctx context.Context) error {
	defer s.api.close()
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, f := range s.feeds {
		f.state.excuse()
		wg.Go(func() { f.run(ctx) })
		wg.Go(func() { f.audit(ctx, s.confirmer) })
	}
	wg.Go(func() { s.monitor(ctx) })
	for _, f := range s.feeds {
		select {
		case <-f.state.synced:
		case <-ctx.Done():
			return nil
		}
	}
	if !s.awaitWebhooks(ctx) {
		return nil
	}
	wg.Go(func() { s.pollWebhooks(ctx) })
	wg.Go(func() { s.runRounds(ctx) })
	s.reportRemoteClusters(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store.MarkSynced()
	s.starting = nil
	return nil
}

// monitor restarts silent feeds, but only while the API server answers.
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
		s.setAway(err, asked)
		for _, f := range s.feeds {
			if err != nil {
				f.state.excuse()
			} else {
				f.state.warnIfFailing()
				f.state.restartIfSilent(s.opts.StaleAfter)
			}
		}
	}
}

func (s *Source) setAway(err error, asked time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err == nil && s.away != nil:
		s.opts.Log.Info("the API server is back", "after", time.Since(s.awaySince).Round(time.Second))
		for _, f := range s.feeds {
			if !f.position.standing().valid {
				f.state.abandon() // a request that was made during the outage may never be answered
			}
		}
	case err != nil && s.away == nil:
		s.opts.Log.Warn("the API server is away; the last known state stays in force", "error", err)
		s.awaySince = asked
	}
	if s.away = err; err != nil {
		s.api.outages.Add(1)
	}
}

// Status does no I/O.
func (s *Source) Status() store.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	var health store.Status
	if s.away != nil {
		health.Degraded = fmt.Errorf("the API server is away: %w", s.away)
		health.Staleness = time.Since(s.awaySince)
	}
	var reasons, waiting []string
	for _, f := range s.feeds {
		h := f.state.health()
		health.Degraded, health.Cause = cmp.Or(health.Degraded, h.Degraded), cmp.Or(health.Cause, h.Cause)
		health.Staleness = max(health.Staleness, h.Staleness)
		if h.Unready != nil {
			reasons = append(reasons, h.Unready.Error())
		} else if !f.state.hasSynced() {
			waiting = append(waiting, f.kind.Resource)
		}
	}
	if len(waiting) > 0 {
		reason := "waiting for the first list of " + strings.Join(waiting, ", ")
		if health.Degraded != nil {
			reason += ": " + health.Degraded.Error()
			health.Cause = cmp.Or(health.Cause, causeOf(health.Degraded))
		}
		reasons = append(reasons, reason)
	}
	if len(reasons) > 0 {
		health.Unready = errors.New(strings.Join(reasons, "; "))
	} else {
		health.Unready = s.starting
	}
	return health
}

// reportRemoteClusters is best effort: ambit need not be allowed to list Secrets.
func (s *Source) reportRemoteClusters(ctx context.Context) {
	namespace := s.opts.Reader.MeshKey().Namespace
	body, err := fetch(ctx, probeTimeout, s.api.get("/api/v1/namespaces", namespace, "secrets").
		SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").
		Param("labelSelector", "istio/multiCluster=true").Param("limit", pageSize))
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
			Fix:    "Keep the proxies of a multi-cluster mesh on istiod.",
		}))
	}
}
