package bench

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/bench/churn"
	"github.com/ambit-mesh/ambit/bench/internal/fakeapi"
	"github.com/ambit-mesh/ambit/bench/internal/fleet"
	"github.com/ambit-mesh/ambit/bench/internal/plan"
	"github.com/ambit-mesh/ambit/bench/internal/report"
	"github.com/ambit-mesh/ambit/internal/lab/istiod"
)

const (
	// poolNodes is how many nodes ask for certificates.
	poolNodes = 25
	// While they do, poolEvents pods are added, each poolSettle after the last reached everyone.
	poolEvents = 10
	poolSettle = 300 * time.Millisecond
)

// clientTLS offers what ztunnel does. The server is on loopback and makes its own
// root, so its chain is checked only in the phase of certificates, which learns that root.
func clientTLS() *tls.Config {
	return &tls.Config{
		ServerName: istiod.Host, InsecureSkipVerify: true, NextProtos: []string{"h2"}, DynamicRecordSizingDisabled: true,
		MinVersion: tls.VersionTLS13, CurvePreferences: []tls.CurveID{tls.X25519, tls.X25519MLKEM768},
	}
}

// secure returns a script with the pods that the clients' tokens belong to, and
// with the phase of certificates at its end.
func (b *Bench) secure(source *churn.Script) *churn.Script {
	script, nodes := *source, plan.NodeNames(source)
	if len(nodes) == 0 {
		return source
	}
	// A namespace of this name in the script comes later, and so replaces this one.
	script.Initial = append([]metav1.Object{&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fakeapi.FleetNamespace}}}, source.Initial...)
	for i, node := range nodes {
		if script.Initial = append(script.Initial, fakeapi.FleetPod(fleet.ProxyAccount, node)); i < b.config.Agents {
			script.Initial = append(script.Initial, fakeapi.FleetPod(fleet.AgentAccount, node))
		}
	}
	phase := churn.Phase{Name: phaseCertificates, Settle: poolSettle}
	for i := range poolEvents {
		pod := markerPod("marker-"+strconv.Itoa(i), 2+i)
		pod.Spec.NodeName = nodes[i*len(nodes)/poolEvents]
		phase.Events = append(phase.Events, churn.Event{Object: pod})
	}
	script.Phases = append(slices.Clip(source.Phases), phase)
	return &script
}

// certify has a pool of nodes ask for the certificates of their pods, which gives
// the phase its time and CPU. They then ask over and over while the phase's events
// are played, which gives it its latency. Pushes would otherwise count as the CA's CPU.
func (t *trial) certify(ctx context.Context, p *report.Phase, script *phase) error {
	pool, err := t.fleet.NewPool(poolNodes, t.played)
	if err != nil {
		return err
	}
	defer pool.Close()
	asking, cancel := context.WithTimeout(ctx, t.config.Timeout)
	defer cancel()
	began := t.meter.begin()
	if err := pool.Ask(asking); ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return fmt.Errorf("after %v %w", t.config.Timeout, err)
	}
	delivered := t.meter.read()
	if err := t.meter.close(ctx, p, began, delivered); err != nil {
		return err
	}
	if p.Certificates, err = pool.Verify(); err != nil {
		return err
	}
	p.Seconds = round(delivered.at.Sub(began.at).Seconds())

	var busy report.Phase
	err = t.playBeside(ctx, &busy, script, func() func() {
		again, stop := context.WithCancel(ctx)
		var running sync.WaitGroup
		running.Go(func() {
			for again.Err() == nil && p.Certificates > 0 {
				_ = pool.Ask(again) // it fails only when it is stopped
			}
		})
		return func() { stop(); running.Wait() }
	})
	p.Events, p.Latency, p.Home, p.Agents, p.Lateness = busy.Events, busy.Latency, busy.Home, busy.Agents, busy.Lateness
	p.ResidentMiB, p.PeakMiB = busy.ResidentMiB, max(p.PeakMiB, busy.PeakMiB)
	addTraffic(p, fleet.Traffic{Bytes: busy.Bytes, Pushes: busy.Pushes, Retries: busy.Retries, Cause: busy.RetryCause})
	addTraffic(p, pool.Refusals())
	return err
}
