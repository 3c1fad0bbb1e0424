package controllers_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/replica/controllers"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

const (
	dns      = "resolution: DNS, "
	accepted = "ZtunnelAccepted=True/Accepted"
	bound    = "istio.io/WaypointBound=True/WaypointAccepted"
	notReady = "istio.io/WaypointBound=False/WaypointIsNotReady"
)

// pair is the nth address of each range.
func pair(host string, n int) string {
	return fmt.Sprintf("%s=240.240.0.%d %[1]s=2001:2::%[2]d", host, n)
}

func addresses(w world) {
	state := entry("api", dns+"hosts: [b.test, a.test]") + entry("plain", "hosts: [c.test]") +
		entry(`out, labels: {networking.istio.io/enable-autoallocate-ip: "False"}`, dns+"hosts: [d.test]")
	w.SyncYAML(state)
	r := w.start(w.Config())
	w.expect("ServiceEntry api", pair("b.test", 1)+" "+pair("a.test", 2))
	xdstest.Eventually(w.t, func() error {
		served, err := client.Fetch(w.t.Context(), client.Config{Server: r.XDSAddr(), Types: []client.Type{client.Address}})
		for _, resource := range served {
			if s, _ := resource.Message().(*workload.Service); s.GetHostname() == "a.test" && len(s.GetAddresses()) == 2 &&
				slices.Equal(s.GetAddresses()[0].GetAddress(), netip.MustParseAddr("240.240.0.2").AsSlice()) {
				return nil
			}
		}
		return fmt.Errorf("a.test is not served with its address: %w", err)
	})

	w.SyncYAML(state + entry("claim", "hosts: [e.test], addresses: [240.240.0.1]"))
	w.expect("ServiceEntry api", "b.test=240.240.0.3 b.test=2001:2::1 "+pair("a.test", 2))
	w.awaitFinding(r, controllers.CodeRenumbered, "ServiceEntry shop/api")
	w.patch(pathOf("ServiceEntry api"), `{"spec":{"resolution":"NONE"}}`)
	w.expect("ServiceEntry api", "")
	if n := writes(r); n > 3 {
		w.t.Errorf("made %d writes for three changes of one entry", n)
	}
}

func conditions(w world) {
	uses := "labels: {istio.io/use-waypoint: gate}"
	target := func(kind, name string) string {
		return fmt.Sprintf("{kind: %s, name: %s, group: %q}", kind, name, map[bool]string{true: "gateway.networking.k8s.io"}[kind != "Service"])
	}
	state := service("web, "+uses) + service("plain") +
		service("far, namespace: other, labels: {istio.io/use-waypoint: gate, istio.io/use-waypoint-namespace: shop}") +
		manifest("networking.istio.io/v1", "WorkloadEntry", "vm, "+uses, "spec: {address: 10.1.1.1}") +
		entry("wild, "+uses, `hosts: ["*.test"]`) + entry("race, annotations: {istio.io/connect-strategy: RACE_FIRST_TCP_CONNECT}", "hosts: [r.test]") +
		policy("l4", "rules: [{}]") + policy("l7", "rules: [{to: [{operation: {methods: [GET]}}]}]") + policy("audit", "action: AUDIT, rules: [{}]") +
		policy("slip", "rules: [{from: [{source: {ipBlocks: [nonsense]}}]}]") +
		policy("on-gate", "targetRefs: ["+target("Gateway", "gate")+"]") + policy("on-web", "targetRefs: ["+target("Service", "web")+"]") +
		policy("on-both", "targetRefs: ["+target("Service", "web")+", "+target("Service", "plain")+"]") +
		policy("on-class, namespace: istio-system", "targetRefs: ["+target("GatewayClass", "istio-waypoint")+"]")
	w.SyncYAML(state)
	r := w.start(w.Config())
	for name, want := range map[string]string{
		"Service web": notReady, "Service plain": "", "WorkloadEntry vm": notReady,
		"ServiceEntry wild":      notReady + " istio.io/WaypointMissing=True/NoWaypointForWildcardService",
		"ServiceEntry race":      "istio.io/WaypointMissing=True/NoWaypointForRacingConnectStrategy",
		"AuthorizationPolicy l4": accepted, "AuthorizationPolicy l7": "ZtunnelAccepted=True/UnsupportedValue",
		"AuthorizationPolicy audit":                 "ZtunnelAccepted=False/UnsupportedValue",
		"AuthorizationPolicy on-gate":               "WaypointAccepted=False/TargetNotFound",
		"AuthorizationPolicy on-web":                "WaypointAccepted=False/AncestorNotBound",
		"AuthorizationPolicy on-both":               "WaypointAccepted=False/Invalid",
		"AuthorizationPolicy istio-system/on-class": "WaypointAccepted=False/TargetNotFound",
	} {
		w.expect(name, want)
	}
	if message := w.expect("AuthorizationPolicy slip", accepted).Status.Conditions[0].Message; !strings.Contains(message, "nonsense") {
		w.t.Errorf("the message %q does not name the value that is dropped", message)
	}

	w.SyncYAML(state + waypoint("gate") + manifest("gateway.networking.k8s.io/v1", "GatewayClass", "istio-waypoint", "spec: {controllerName: istio.io/mesh-controller}") +
		manifest("v1", "ConfigMap", "istio, namespace: istio-system", `data: {mesh: "serviceEntryVisibility: {defaultVisibility: PUBLIC}"}`))
	for name, want := range map[string]string{
		"Service web": bound, "Service other/far": "istio.io/WaypointBound=False/AttachmentDenied",
		"WorkloadEntry vm":                          "istio.io/WaypointBound=False/UnsupportedTrafficType",
		"ServiceEntry wild":                         bound + " istio.io/VisibilityApplied=True/Public",
		"ServiceEntry race":                         "istio.io/WaypointMissing=True/NoWaypointForRacingConnectStrategy istio.io/VisibilityApplied=True/Public",
		"AuthorizationPolicy on-gate":               "WaypointAccepted=True/Accepted",
		"AuthorizationPolicy on-web":                "WaypointAccepted=True/Accepted",
		"AuthorizationPolicy on-both":               "WaypointAccepted=True/PartiallyInvalid",
		"AuthorizationPolicy istio-system/on-class": "WaypointAccepted=True/Accepted",
	} {
		w.expect(name, want)
	}

	// An edit that changes no fact, and a condition that someone removes.
	w.patch(pathOf("AuthorizationPolicy l4"), `{"spec":{"action":"ALLOW"}}`)
	w.expect("AuthorizationPolicy l4", accepted)
	w.patch(pathOf("Service web")+"/status", `{"status":{"conditions":null}}`)
	w.expect("Service web", bound)
	w.patch(pathOf("AuthorizationPolicy on-gate"), `{"spec":{"targetRefs":null}}`)
	w.expect("AuthorizationPolicy on-gate", accepted)
	w.patch(pathOf("AuthorizationPolicy audit"), `{"spec":{"action":"DENY"}}`) // it is queued after the messages that named that policy
	w.expect("AuthorizationPolicy audit", accepted)

	r.Stop()
	next := w.start(w.Config())
	w.awaitLeading(next, true)
	w.patch(pathOf("AuthorizationPolicy l7"), `{"spec":{"rules":null}}`) // it is queued after all the rest
	w.expect("AuthorizationPolicy l7", accepted)
	if n := writes(next); n > 1 {
		w.t.Errorf("a new leader made %d writes for one change", n)
	}
}

func othersConditions(w world) {
	const healthy = `{"type":"Healthy","status":"True","reason":"Probed","message":"up","lastTransitionTime":"2020-01-01T00:00:00Z"`
	uses := "labels: {istio.io/use-waypoint: gate}"
	w.SyncYAML(service("web, "+uses) + manifest("networking.istio.io/v1", "WorkloadEntry", "vm, "+uses, "spec: {address: 10.1.1.1}"))
	w.patch(pathOf("Service web")+"/status", `{"status":{"conditions":[`+healthy+`}]}}`)
	w.patch(pathOf("WorkloadEntry vm")+"/status", `{"status":{"conditions":[`+healthy+`,"lastProbeTime":"2021-01-01T00:00:00Z"}]}}`)
	w.start(w.Config())
	for _, name := range []string{"Service web", "WorkloadEntry vm"} {
		w.expect(name, "Healthy=True/Probed "+notReady)
		w.patch(pathOf(name), `{"metadata":{"labels":null}}`)
		w.expect(name, "Healthy=True/Probed")
	}
	if got := w.get("WorkloadEntry vm").Status.Conditions[0].LastProbeTime; got != "2021-01-01T00:00:00Z" {
		w.t.Errorf("the other writer's lastProbeTime is now %q", got)
	}
}

func skipped(w world) {
	w.SyncYAML(manifest("v1", "ConfigMap", "istio, namespace: istio-system", `data: {mesh: "discoverySelectors: [{matchExpressions: [{key: hidden, operator: DoesNotExist}]}]"}`) +
		manifest("v1", "ConfigMap", "istio-blue, namespace: istio-system", "data: {}") +
		manifest("v1", "Service", "istiod-blue, namespace: istio-system, labels: {app: istiod, istio.io/rev: blue}", "spec: {ports: [{port: 15012}]}") +
		manifest("v1", "Namespace", "other, labels: {hidden: 'yes'}", "spec: {}") +
		entry("a, namespace: other", dns+"hosts: [a.test]") + policy("p, namespace: other", "") +
		entry("blue, labels: {istio.io/rev: blue}", dns+"hosts: [b.test]") + policy("blue, labels: {istio.io/rev: blue}", "") + policy("ours", ""))
	r := w.start(w.Config())
	w.expect("ServiceEntry blue", pair("b.test", 1))
	w.expect("AuthorizationPolicy ours", accepted)
	w.patch("/api/v1/namespaces/other", `{"metadata":{"labels":{"hidden":null}}}`)
	w.expect("ServiceEntry other/a", pair("a.test", 2))
	w.expect("AuthorizationPolicy other/p", accepted)
	if w.expect("AuthorizationPolicy blue", ""); writes(r) > 4 {
		w.t.Errorf("made %d writes, want 4", writes(r))
	}
}

// bothAtOnce has the two jobs race for each entry.
func bothAtOnce(w world) {
	const entries = 40
	w.awaitLeading(w.start(w.Config()), true)
	var state strings.Builder
	for i := range entries {
		state.WriteString(entry(fmt.Sprint("e", i), fmt.Sprintf(`resolution: DYNAMIC_DNS, hosts: ["*.e%d.test"]`, i)))
	}
	w.SyncYAML(state.String())
	given := map[string]bool{}
	for i := range entries {
		xdstest.Eventually(w.t, func() error {
			status := w.get(fmt.Sprint("ServiceEntry e", i)).Status
			if len(status.Addresses) != 2 || len(status.Conditions) != 1 {
				return fmt.Errorf("e%d has %+v", i, status)
			}
			given[status.Addresses[0].Value], given[status.Addresses[1].Value] = true, true
			return nil
		})
	}
	if len(given) != 2*entries {
		w.t.Errorf("%d entries have only the addresses %v", entries, given)
	}
}
