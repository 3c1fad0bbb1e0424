package security_test

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

func certificateFiles(w world) {
	config, next := w.withFiles(), w.withFiles()
	r := w.start(config)
	r.roots = w.file(string(must(os.ReadFile(r.roots))))
	follower, drops := w.follow(r.config(w.ztunnel, "node-1"))

	chain := must(os.ReadFile(next.TLS.CertFile))
	for _, broken := range []struct {
		chain []byte
		words string
	}{{chain[:len(chain)-100], "incomplete PEM"}, {chain, "does not match"}} {
		w.check(os.WriteFile(config.TLS.CertFile, broken.chain, 0o600))
		xdstest.Eventually(w.t, func() error {
			r.ServingExpiry() // which reads the files when they are due
			return r.log.has(broken.words)
		})
		must(r.fetch(r.config(w.ztunnel, "node-1")))
	}

	w.check(os.Rename(next.TLS.KeyFile, config.TLS.KeyFile))
	r.roots = next.TLS.CertFile
	trustsNext := r.config(w.ztunnel, "node-1")
	xdstest.Eventually(w.t, func() error { _, err := r.fetch(trustsNext); return err })

	w.addPod("shop", "later", "web", "node-1")
	defer w.remove("shop", "pods/later")
	w.await("the old stream has a new pod", func() bool {
		_, ok := follower.Get(client.Address, "Kubernetes//Pod/shop/later")
		return ok
	})
	if drops.Load() > 0 {
		w.t.Error("the stream was dropped")
	}
}

func unauthenticatedConnections(w world) {
	r := w.start(w.withFiles())
	_, drops := w.follow(r.config(w.ztunnel, "node-1"))

	// A request that is too large is never read to its end, and the connection runs out of time.
	large := make(chan error, 1)
	health, ctx := grpc_health_v1.NewHealthClient(w.dial(r.TLSAddr(), r.roots)), w.as("")
	go func() {
		_, err := health.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: strings.Repeat("x", 1<<20)})
		large <- err
	}()

	var err error
	chatty, calls := grpc_health_v1.NewHealthClient(w.dial(r.TLSAddr(), r.roots)), 0
	for ; err == nil && calls < 100; calls++ {
		_, err = chatty.Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	}
	w.expect("many calls", err, codes.Unavailable, "may make 16 calls")
	w.expect("a large request", <-large, codes.Unavailable, "")

	// More idle connections than the limit allows keep no proxy out.
	idle := make([]net.Conn, 2100)
	for i := range idle {
		idle[i] = must(net.Dial("tcp", r.TLSAddr()))
		defer idle[i].Close()
	}
	var proxies errgroup.Group
	config := r.config(w.ztunnel, "node-1")
	for range 100 {
		proxies.Go(func() error { _, err := r.fetch(config); return err })
	}
	w.check(proxies.Wait())
	w.check(idle[0].SetReadDeadline(time.Now().Add(xdstest.Timeout)))
	if _, err := idle[0].Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		w.t.Errorf("the oldest idle connection ended with %v", err)
	}
	if drops.Load() > 0 {
		w.t.Error("an authenticated stream was dropped")
	}
}
