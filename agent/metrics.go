package agent

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/ambit-mesh/ambit/agent/internal/reconcile"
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

func (a *agent) register(meter metric.Meter) error {
	var all []metric.Observable
	var errs []error
	counter := func(name, help string) metric.Int64Observable {
		c, err := meter.Int64ObservableCounter("ambit.agent."+name, metric.WithDescription(help))
		all, errs = append(all, c), append(errs, err)
		return c
	}
	gauge := func(name, help string) metric.Int64Observable {
		g, err := meter.Int64ObservableGauge("ambit.agent."+name, metric.WithDescription(help))
		all, errs = append(all, g), append(errs, err)
		return g
	}
	var (
		ready     = gauge("ready", "1 if the agent is ready.")
		connected = gauge("server_connected", "1 if the agent follows the server.")
		ztunnels  = gauge("ztunnels", "Connected ztunnels.")
		pods      = gauge("pods", "Pods of the node, by intended mode and observed state.")
		repairs   = counter("repairs", "Faults that were found and acted on.")
		failures  = counter("reconcile_failures", "Passes over a pod that ended in an error.")
		adds      = counter("cni_adds", "Sandboxes that the plugin asked about.")
		reads     = counter("api_decisions", "Decisions sought from the API server, to verify the server's or for want of it.")
		overruled = counter("stale_enrollments", "Mesh pods that the server said were outside the mesh.")
		noMesh    = gauge("mesh_config_unusable", "1 if the mesh ConfigMap was missing or unreadable when it was last needed.")
		ownFile   = gauge("cni_own_file", "1 if the plugin is in a file of the agent's own, which the primary CNI does not rewrite.")
		takeovers = counter("takeovers", "Pods taken over from istio-cni.")
		dropped   = counter("dropped_events", "Events that could not be recorded.")
		installs  = counter("installer_actions", "What the installer did to keep the plugin in the chain.")
	)
	_, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		labelled := func(m metric.Int64Observable, key, label string, v int64) {
			o.ObserveInt64(m, v, metric.WithAttributes(attribute.String(key, label)))
		}
		flags := map[bool]int64{true: 1}
		observed, c := a.pods.Observed(), &a.pods.Counters
		o.ObserveInt64(ready, flags[a.ready() == nil])
		o.ObserveInt64(connected, flags[observed.GetServerConnected()])
		o.ObserveInt64(ztunnels, int64(observed.GetZtunnels()))
		observePods(o, pods, observed)
		for fault := range c.Repairs {
			labelled(repairs, "fault", reconcile.Fault(fault).String(), c.Repairs[fault].Load())
		}
		o.ObserveInt64(failures, c.Failures.Load())
		labelled(adds, "result", "started", c.Started.Load())
		labelled(adds, "result", "delayed", c.Delayed.Load())
		labelled(adds, "result", "refused", c.Refused.Load())
		o.ObserveInt64(reads, c.Reads.Load())
		o.ObserveInt64(overruled, c.Overruled.Load())
		o.ObserveInt64(noMesh, flags[a.kube.Mesh.Unusable()])
		o.ObserveInt64(takeovers, c.Takeovers.Load())
		o.ObserveInt64(dropped, c.DroppedEvents.Load())
		if a.installer != nil {
			o.ObserveInt64(ownFile, flags[a.installer.InOwnFile()])
			n := a.installer.Counters()
			labelled(installs, "action", "binary_copy", int64(n.BinaryCopies))
			labelled(installs, "action", "config_write", int64(n.ConfigWrites))
			labelled(installs, "action", "fight", int64(n.Fights))
			labelled(installs, "action", "error", int64(n.Errors))
		}
		return nil
	}, all...)
	return errors.Join(append(errs, err)...)
}

func observePods(o metric.Observer, m metric.Int64Observable, observed *ambitv1.ObservedPods) {
	counts := map[[2]int32]int64{}
	for _, p := range observed.GetPods() {
		counts[[2]int32{int32(p.GetIntended()), int32(p.GetState())}]++
	}
	for mode, modeName := range ambitv1.Enrollment_Mode_name {
		for state, stateName := range ambitv1.ObservedPod_State_name {
			o.ObserveInt64(m, counts[[2]int32{mode, state}], metric.WithAttributes(
				attribute.String("mode", strings.ToLower(modeName)), attribute.String("state", strings.ToLower(stateName))))
		}
	}
}
