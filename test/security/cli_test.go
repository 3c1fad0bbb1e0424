package security_test

import (
	"errors"
	"io"
	"regexp"
	"strings"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/cli"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

func commandLine(w world) {
	w.forgetCA()
	config := withCA
	config.Balance.Group = "ambit"
	_, config, log := w.prepare(config)
	args := strings.Fields("serve --xds-addr= --http-addr= --tls-addr 127.0.0.1:0 --ca --reader-accounts ops/viewer --balance --log-level debug")
	args = append(args, "--kubeconfig", w.KubeconfigFor(config.Cluster))
	exit := make(chan int)
	go func() { exit <- cli.Run(w.t.Context(), args, io.Discard, log) }()
	w.t.Cleanup(func() {
		if code := <-exit; code != 0 {
			w.t.Errorf("serve ended with status %d", code)
		}
	})
	xdstest.Eventually(w.t, func() error { return log.has(" tls=127") })
	log.mu.Lock()
	addr := regexp.MustCompile(` tls=(\S+)`).FindStringSubmatch(log.text.String())[1]
	log.mu.Unlock()
	w.await("the root is published for the reader", func() bool { return w.published("ops") != "" })

	get := []string{"get", "policies", "--server", addr, "--tls-server-name", "ambit.istio-system.svc", "--ca-file", w.file(w.published("ops"))}
	for _, caller := range [][]string{{"--token-file", w.file(w.reader)}, {"--token-file", w.file(w.ztunnel), "--node", "node-1"}} {
		xdstest.Eventually(w.t, func() error {
			out := &logBuffer{}
			cli.Run(w.t.Context(), append(get, caller...), out, out)
			return out.has("shop")
		})
	}

	// A reader's token is enough for a whole simulated fleet.
	pod := kubeapi.Core("shop", "pods/"+w.addPod("shop", "running", "web", "node-1").Name)
	if err := kubeapi.Patch(w.t.Context(), w.admin, pod+"/status", []byte(`{"status": {"phase": "Running", "podIP": "10.1.0.9"}}`)); err != nil {
		w.t.Fatal(err)
	}
	fleet := append([]string{"bench", "fleet", "--token-file", w.file(w.reader), "--proxies=20", "--duration=0s", "--json", w.file("")}, get[2:]...)
	xdstest.Eventually(w.t, func() error {
		out := &logBuffer{}
		if cli.Run(w.t.Context(), fleet, out, out) != 0 {
			return errors.New(out.text.String())
		}
		return out.has("20 proxies, over TLS")
	})
}
