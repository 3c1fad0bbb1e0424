package telemetry

import (
	"context"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/attribute"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/base/metrics"
	"github.com/ambit-mesh/ambit/internal/replica/webhook"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher"
)

// Metrics returns the handler for Prometheus.
func (r *Recorder) Metrics() http.Handler {
	return metrics.Handler(r.log, r.register, ownResource(), otelprometheus.WithProducer(producer{r}))
}

// register makes the counters and gauges, which are read from the source at each collection.
func (r *Recorder) register(set *metrics.Set) error {
	var (
		ready      = set.Gauge("ambit.ready", "", "1 if the replica takes new streams.")
		oldest     = set.Gauge("ambit.oldest_unacknowledged", "s", "Age of the oldest change that a connected proxy or agent has not answered.")
		streams    = set.Gauge("ambit.streams", "{stream}", "Open streams.")
		proxies    = set.Gauge("ambit.proxies", "{stream}", "Open streams of proxies, by the release of ztunnel.")
		lagging    = set.Gauge("ambit.lagging_streams", "{stream}", "Streams of proxies and agents that have owed an answer for more than a second.")
		rejecting  = set.Gauge("ambit.rejecting_streams", "{stream}", "Streams of proxies and agents with a rejection that still stands.")
		meshed     = set.Gauge("ambit.meshed_nodes", "{node}", "Nodes that have meshed pods, by whether this replica serves their proxy.")
		nacks      = set.Counter("ambit.nacks", "{response}", "Responses that clients rejected.")
		evictions  = set.Counter("ambit.evictions", "{stream}", "Streams closed for going past a bound.")
		unresumed  = set.Counter("ambit.refused_resumes", "{stream}", "Streams ended because the replica could not confirm that it is current.")
		responses  = set.Counter("ambit.sent.responses", "{response}", "Responses sent.")
		resources  = set.Counter("ambit.sent.resources", "{resource}", "Resources sent or removed.")
		bytes      = set.Counter("ambit.sent", "By", "Bytes of responses sent.")
		events     = set.Counter("ambit.watch.events", "{event}", "Objects received from the source.")
		irrelevant = set.Counter("ambit.watch.irrelevant_events", "{event}", "Objects dropped because they changed nothing that ambit reads.")
		staleness  = set.Gauge("ambit.watch.staleness", "s", "How far the replica may be behind its source.")
		remotes    = set.Gauge("ambit.remote_cluster.state", "", "1 for the state that a remote cluster is in, and 0 for the others.")
		remoteAge  = set.Gauge("ambit.remote_cluster.age", "s", "How far the replica may be behind a remote cluster, or the time since one that it has never read was added.")
		held       = set.Gauge("ambit.resources", "{resource}", "Resources being served.")
		logBytes   = set.Gauge("ambit.history", "By", "Changes kept for clients that are behind.")
		findings   = set.Gauge("ambit.findings", "{finding}", "Current findings.")
		closed     = set.Gauge("ambit.closed_findings", "{finding}", "Current findings for which ambit fails closed.")
		admissions = set.Counter("ambit.admissions", "{review}", "Admission reviews, by their result.")
		issued     = set.Counter("ambit.certificates.issued", "{certificate}", "Workload certificates issued.")
		refused    = set.Counter("ambit.certificates.refused", "{request}", "Certificate requests refused.")
		leading    = set.Gauge("ambit.controller.leader", "", "1 if the replica holds the lock of a job.")
		written    = set.Counter("ambit.controller.writes", "{request}", "Statuses written.")
		unwritten  = set.Counter("ambit.controller.failures", "{request}", "Statuses that could not be written.")
		expiry     = set.Gauge("ambit.certificate.expiry_timestamp", "s", "When a certificate expires, in Unix time, or 0 if there is none.")
	)
	return set.OnCollect(func(observe metrics.Observe) {
		isReady := 0.0
		if r.Source.Ready() == nil {
			isReady = 1
		}
		kinds, worst, behind := map[ambitv1.Client_Kind]float64{}, time.Duration(0), 0.0
		open := r.Source.Streams()
		now := time.Now()
		proxied, standing := map[string]bool{}, 0.0
		releases := map[ztunnel.Release]float64{}
		for _, s := range open {
			kind := status.KindOf(s)
			if kinds[kind]++; kind == ambitv1.Client_KIND_PROXY {
				releases[s.Release]++
				proxied[s.Node] = true
			}
			if kind == ambitv1.Client_KIND_OTHER { // a reader that falls behind holds up no node
				continue
			} else if len(s.Standing) > 0 {
				standing++
			}
			lag := status.Lag(s, now)
			if worst = max(worst, lag); lag > status.LaggingAfter {
				behind++
			}
		}
		sent, watch, stored, certs := r.Source.Sent(), r.Source.Watch(), r.Source.Cache(), r.Source.CA()
		observe(ready, isReady)
		observe(oldest, worst.Seconds())
		observe(lagging, behind)
		observe(rejecting, standing)
		nodes := map[bool]float64{}
		for _, n := range r.Source.Nodes() {
			if n.GetAmbientPods() > 0 {
				nodes[proxied[n.GetName()]]++
			}
		}
		observe(meshed, nodes[true], "served", "true")
		observe(meshed, nodes[false], "served", "false")
		observe(nacks, float64(sent.Rejections))
		observe(evictions, float64(sent.Evictions))
		observe(unresumed, float64(sent.RefusedResumes))
		observe(responses, float64(sent.Responses))
		observe(resources, float64(sent.Resources))
		observe(bytes, float64(sent.Bytes))
		observe(events, float64(watch.Events))
		observe(irrelevant, float64(watch.Irrelevant))
		observe(staleness, watch.Staleness.Seconds())
		observe(logBytes, float64(stored.LogBytes))
		observe(issued, float64(certs.Issued))
		observe(refused, float64(certs.Refused))
		observe(streams, kinds[ambitv1.Client_KIND_PROXY], "role", "proxy")
		observe(streams, kinds[ambitv1.Client_KIND_AGENT], "role", "agent")
		observe(streams, kinds[ambitv1.Client_KIND_OTHER], "role", "other")
		for t, n := range stored.Resources {
			observe(held, float64(n), "type", cache.Type(t).String())
		}
		for result, n := range r.Source.Admissions() {
			observe(admissions, float64(n), "result", webhook.Result(result).String())
		}
		for _, remote := range r.Source.Remotes() {
			observe(remoteAge, remote.Age.Seconds(), "remote", remote.ID)
			for _, state := range watcher.RemoteStates {
				is := 0.0
				if state == remote.State {
					is = 1
				}
				observe(remotes, is, "remote", remote.ID, "state", string(state))
			}
		}
		for release, n := range releases {
			observe(proxies, n, "version", release.String())
		}
		for _, job := range r.Source.Controllers() {
			isLeading := 0.0
			if job.Leading {
				isLeading = 1
			}
			observe(leading, isLeading, "controller", job.Job)
			observe(written, float64(job.Writes), "controller", job.Job)
			observe(unwritten, float64(job.Failures), "controller", job.Job)
		}
		codes, numClosed := map[string]float64{}, 0.0
		for _, f := range r.Source.Findings() {
			if codes[f.Code]++; f.Closed {
				numClosed++
			}
		}
		observe(closed, numClosed)
		for code, n := range codes {
			observe(findings, n, "code", code)
		}
		for name, at := range map[string]time.Time{"serving": r.Source.ServingExpiry(), "chain": certs.ChainExpiry, "root": certs.RootExpiry} {
			observe(expiry, float64(max(at.Unix(), 0)), "certificate", name)
		}
	})
}

// A producer exports the Recorder's own histograms.
type producer struct{ *Recorder }

func (p producer) Produce(context.Context) ([]metricdata.ScopeMetrics, error) {
	type point = metricdata.HistogramDataPoint[float64]
	describe := func(name, unit, help string, points ...point) metricdata.Metrics {
		return metricdata.Metrics{Name: name, Unit: unit, Description: help,
			Data: metricdata.Histogram[float64]{Temporality: metricdata.CumulativeTemporality, DataPoints: points}}
	}
	now := time.Now()
	var stages []point
	for stage := range NumStages {
		stages = append(stages, p.latency[stage].point(float64(time.Second), p.start, now, attribute.String("stage", stage.String())))
	}
	return []metricdata.ScopeMetrics{{Scope: instrumentation.Scope{Name: metrics.Scope}, Metrics: []metricdata.Metrics{
		describe("ambit.push.latency", "s", "Time from a watch event to a client's answer, by stage.", stages...),
		describe("ambit.change.rebuilt_workloads", "{workload}", "Workloads rebuilt for one batch.", p.rebuilt.point(1, p.start, now)),
		describe("ambit.change.woken_clients", "{stream}", "Clients woken at once by one batch.", p.woken.point(1, p.start, now)),
	}}}, nil
}
