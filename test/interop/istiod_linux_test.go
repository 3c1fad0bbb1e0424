package interop

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/internal/lab/istiod"
	"github.com/ambit-mesh/ambit/internal/lab/netns"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

func TestMain(m *testing.M) {
	if os.Getenv("ZTUNNEL") != "" {
		if err := netns.Enter(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	os.Exit(m.Run())
}

// startIstiod returns once istiod has made the mesh's root.
func (m *mesh) startIstiod(t *testing.T) {
	p, err := istiod.Options{TLS: true, Env: []string{"ISTIOD_CUSTOM_HOST=localhost", "CA_TRUSTED_NODE_ACCOUNTS=" + ztunnelAccounts}}.Start(m.cluster.Kubeconfig())
	must(t, err)
	t.Cleanup(func() {
		if log := p.Log(); t.Failed() {
			t.Logf("istiod wrote:\n%s", log[max(0, len(log)-4000):])
		}
		p.Stop()
	})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	must(t, p.AwaitReady(ctx))
	m.istiod = p
}

// TestMigration moves ztunnel from istiod to ambit and back, by the steps of docs/install.md.
func TestMigration(t *testing.T) {
	m := meshWith(t, istiodCA)
	web, db := m.a.runPod(t, "shop", "web").report(t), m.b.runPod(t, "shop", "db").report(t)
	guest := m.a.runPod(t, "guest", "x").report(t)
	m.create(t, services, "shop", `{apiVersion: v1, kind: Service, metadata: {name: db},
		spec: {clusterIP: %s, selector: {app: db}, ports: [{name: http, port: 80, targetPort: 8080}]}}`, vip.Addr())
	m.create(t, authorizations, "shop", `{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: no-guest},
		spec: {selector: {matchLabels: {app: db}}, action: DENY, rules: [{from: [{source: {namespaces: [guest]}}]}]}}`)
	m.wait(t, "authorizationpolicy", "shop/no-guest")

	theirs, ours := m.istiod.TLSAddr(), m.tlsAddr
	type move struct {
		node             *node
		account, xds, ca string
	}
	for _, step := range []struct {
		name  string
		moves []move
	}{
		{"istiod alone", []move{{m.a, "ztunnel", theirs, theirs}, {m.b, "ztunnel", theirs, theirs}}},
		{"a canary", []move{{m.b, "ztunnel-canary", ours, theirs}}},
		{"the switch", []move{{m.a, "ztunnel", ours, theirs}, {m.b, "ztunnel", ours, theirs}}},
		{"one node has moved its CA", []move{{m.a, "ztunnel", ours, ours}}},
		{"one node is back, and the other on ambit alone", []move{{m.a, "ztunnel", theirs, theirs}, {m.b, "ztunnel", ours, ours}}},
	} {
		passed := t.Run(step.name, func(t *testing.T) {
			for _, to := range step.moves {
				to.node.account, to.node.xds, to.node.ca = to.account, to.xds, to.ca
				to.node.ztunnel.Signal(os.Kill)
				to.node.startZtunnel(t)
			}
			xdstest.Eventually(t, func() error {
				return errors.Join(web.callOver(true, vip, db), db.callOver(true, web.port(0), web), guest.call(web.port(0), web))
			})
			must(t, refused(guest.call(vip, db)))
			// Only istiod gives a node the policies of another.
			if _, held := m.a.holdings(t); slices.Contains(held, "no-guest") != (m.a.xds == theirs) {
				t.Errorf("node-a holds the policies %v", held)
			}
		})
		if !passed {
			return
		}
	}
	t.Run("ambit diff agrees", func(t *testing.T) {
		args := []string{"diff", "--server", m.xdsAddr, "--against", m.istiod.XDSAddr()}
		if version := os.Getenv("ISTIOD_VERSION"); version != "" {
			args = append(args, "--against-version", version)
		}
		if out, err := exec.Command(m.ambit, args...).CombinedOutput(); err != nil || !strings.Contains(string(out), "Lasting differences: 0.") {
			t.Errorf("ambit %v: %v\n%s", args, err, out)
		}
	})
}
