package interop

import (
	"net/netip"
	"testing"

	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

func TestSlipsAndLostWaypointsLetNobodyIn(t *testing.T) {
	m := meshWith(t, ambitCA)
	db, web := m.b.runPod(t, "shop", "db").report(t), m.a.runPod(t, "shop", "web").report(t)
	guest := m.a.runPod(t, "guest", "x").report(t)

	const fromGuest = "from: [{source: {namespaces: [guest]}}]"
	for name, spec := range map[string]string{
		"a scheme":             `{action: DENY, rules: [{from: [{source: {principals: ["spiffe://cluster.local/ns/guest/sa/x"]}}]}]}`,
		"a star inside":        `{action: DENY, rules: [{from: [{source: {principals: ["cluster.local/ns/*/sa/x"]}}]}]}`,
		"a star in a not list": `{rules: [{from: [{source: {notPrincipals: ["*/ns/guest/*"]}}]}]}`,
		"a range of ports":     `{action: DENY, rules: [{` + fromGuest + `, to: [{operation: {ports: ["22", "8000-9000"]}}]}]}`,
		"CUSTOM":               `{action: CUSTOM, provider: {name: ask}, rules: [{` + fromGuest + `}]}`,
	} {
		t.Run(name, func(t *testing.T) {
			xdstest.Eventually(t, func() error { return guest.call(db.port(0), db) })
			m.apply(t, policy{authorizations, "shop", spec})
			must(t, refused(guest.call(db.port(0), db)))
			must(t, web.call(db.port(0), db))
		})
	}

	t.Run("a lost waypoint", func(t *testing.T) {
		m.create(t, serviceEntries, "shop", `{apiVersion: networking.istio.io/v1, kind: ServiceEntry, metadata: {name: db, labels: {istio.io/use-waypoint: gone}},
			spec: {hosts: [db.example], addresses: [198.51.100.3], ports: [{name: tcp, number: 80, targetPort: 8080, protocol: TCP}],
			resolution: STATIC, workloadSelector: {labels: {app: db}}}}`)
		m.wait(t, "serviceentry", "shop/db")
		vip := netip.MustParseAddrPort("198.51.100.3:80")
		must(t, guest.call(vip, db))
		m.apply(t, policy{authorizations, "shop", `{targetRefs: [{group: networking.istio.io, kind: ServiceEntry, name: db}], action: DENY, rules: [{` + fromGuest + `}]}`})
		xdstest.Eventually(t, func() error { return refused(guest.call(vip, db)) })
		must(t, guest.call(db.port(0), db))
	})
}
