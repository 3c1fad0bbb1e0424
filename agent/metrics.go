package agent

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// metrics sets nothing up until the first scrape.
func (a *agent) metrics() http.Handler {
	handler := sync.OnceValues(func() (http.Handler, error) {
		registry := prometheus.NewRegistry()
		registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		reader, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo())
		if err == nil {
			err = a.register(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)).Meter("github.com/ambit-mesh/ambit/agent"))
		}
		return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8, DisableCompression: true}), err
	})
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if h, err := handler(); err != nil {
			http.Error(w, "cannot set up metrics: "+err.Error(), http.StatusInternalServerError)
		} else {
			h.ServeHTTP(w, req)
		}
	})
}

func (a *agent) register(meter metric.Meter) (err error) {
	// counter reports each value under its label. A counter with no label has the one key "".
	type values = map[string]*atomic.Int64
	counter := func(name, help, label string, all values) {
		_, failed := meter.Int64ObservableCounter("ambit.agent."+name, metric.WithDescription(help), metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			for key, value := range all {
				if label == "" {
					o.Observe(value.Load())
				} else {
					o.Observe(value.Load(), metric.WithAttributes(attribute.String(label, key)))
				}
			}
			return nil
		}))
		err = errors.Join(err, failed)
	}
	gauge := func(name, help string, observe func(metric.Int64Observer)) {
		_, failed := meter.Int64ObservableGauge("ambit.agent."+name, metric.WithDescription(help), metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			observe(o)
			return nil
		}))
		err = errors.Join(err, failed)
	}
	flag := func(name, help string, isSet func() bool) {
		gauge(name, help, func(o metric.Int64Observer) { o.Observe(map[bool]int64{true: 1}[isSet()]) })
	}

	flag("ready", "1 if the agent is ready.", func() bool { return a.ready() == nil })
	flag("server_connected", "1 if the agent follows the server.", func() bool { return a.pods.Observed().GetServerConnected() })
	flag("mesh_config_unusable", "1 if the mesh ConfigMap was missing or unreadable when it was last needed.", a.kube.Mesh.Unusable)
	gauge("ztunnels", "Connected ztunnels.", func(o metric.Int64Observer) { o.Observe(int64(a.zds.Ztunnels())) })
	gauge("pods", "Pods of the node, by intended mode and observed state.", a.observePods)
	c := &a.pods.Counters
	counter("repairs", "Faults that were found and acted on.", "fault",
		values{"slipped_through": &c.RepairedUncaptured, "rules": &c.RepairedRules, "proxy": &c.RepairedProxy, "host_rules": &c.RepairedHost})
	counter("cni_adds", "Sandboxes that the plugin asked about.", "result", values{"started": &c.Started, "delayed": &c.Delayed, "refused": &c.Refused})
	counter("reconcile_failures", "Reconciliations of a pod that ended in an error.", "", values{"": &c.Failures})
	counter("api_decisions", "Decisions sought from the API server, to verify an Enrollment or in its absence.", "", values{"": &c.APIDecisions})
	counter("stale_enrollments", "Mesh pods that the server said were outside the mesh.", "", values{"": &c.StaleEnrollments})
	counter("takeovers", "Pods taken over from istio-cni.", "", values{"": &c.Takeovers})
	counter("dropped_events", "Events that could not be recorded.", "", values{"": &c.DroppedEvents})
	if a.installer != nil {
		n := &a.installer.Counters
		flag("cni_own_file", "1 if the plugin is in a file of the agent's own, which the primary CNI does not rewrite.", a.installer.InOwnFile)
		counter("installer_actions", "What the installer did to keep the plugin in the chain.", "action",
			values{"binary_copy": &n.BinaryCopies, "config_write": &n.ConfigWrites, "fight": &n.Fights, "error": &n.Errors})
	}
	return err
}

func (a *agent) observePods(o metric.Int64Observer) {
	counts := map[[2]int32]int64{}
	for _, p := range a.pods.Observed().GetPods() {
		counts[[2]int32{int32(p.GetIntended()), int32(p.GetState())}]++
	}
	for mode, modeName := range ambitv1.Enrollment_Mode_name {
		for state, stateName := range ambitv1.ObservedPod_State_name {
			o.Observe(counts[[2]int32{mode, state}], metric.WithAttributes(
				attribute.String("mode", strings.ToLower(modeName)), attribute.String("state", strings.ToLower(stateName))))
		}
	}
}
