package cli_test

import (
	"net"
	"regexp"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

const anyPorts = " --xds-addr 127.0.0.1:0 --http-addr 127.0.0.1:0"

func TestDemo(t *testing.T) {
	demo := invoke(t, "demo"+anyPorts)
	demo.stdout.await(t, "36 proxies")
	demo.stdout.await(t, "event to answer p50")
	demo.stderr.await(t, "rejects every policy")

	suggested := regexp.MustCompile(`(?m)^  ambit (.*)$`).FindAllStringSubmatch(demo.stdout.String(), -1)
	wants := []string{"reject their config: node-13", "The history goes back", "storage/allow-db", "AuthorizationPolicy shop/allow-cart", "frontend", "ledger-api", "allow-", "mailer"}
	if len(suggested) != len(wants) {
		t.Fatalf("got the suggestions %q, want %d", suggested, len(wants))
	}
	for i, want := range wants {
		// A pod may be being replaced, and a busy machine may outlast a wait's timeout.
		if line := suggested[i][1]; !strings.HasPrefix(line, "get ") {
			xdstest.Eventually(t, func() error {
				in := invoke(t, line)
				return in.said(in.wait(), want)
			})
			continue
		}
		get := invoke(t, suggested[i][1])
		get.stdout.await(t, want)
		get.interrupt()
	}

	demo.interrupt()
	if code := demo.wait(); code != 0 || !strings.HasSuffix(demo.stdout.String(), "Findings: 2.\n") {
		t.Errorf("got status %d and output\n%s\nwant 0, and a summary with two findings", code, &demo.stdout)
	}
}

func TestDemoEndsByItself(t *testing.T) {
	for _, duration := range []string{"1ns", "200ms"} {
		demo := invoke(t, "demo --duration "+duration+anyPorts)
		if code := demo.wait(); code != 0 || !strings.Contains(demo.stdout.String(), "\nIn ") {
			t.Errorf("%s: got status %d, output\n%s\nand errors\n%s", duration, code, &demo.stdout, &demo.stderr)
		}
	}
}

func TestDemoWithBadAddresses(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	for _, flag := range []string{" --xds-addr ", " --http-addr "} {
		invoke(t, "demo"+anyPorts+flag+taken.Addr().String()).expect(t, 1, "", "address already in use; choose other addresses")
	}
	invoke(t, "demo"+anyPorts+" --xds-addr=").expect(t, 2, "", "--xds-addr is empty")
}

func TestShopExample(t *testing.T) {
	invoke(t, "check --manifests ../../examples/shop").expect(t, 0, "", "Findings: 0. Objects read: 13.")
}
