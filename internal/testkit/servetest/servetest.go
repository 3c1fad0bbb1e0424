// Package servetest runs a replica for the length of a test.
package servetest

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"testing"

	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/watcher"
)

// A Replica is a running replica.Replica.
type Replica struct {
	*replica.Replica
	// Stop shuts it down and waits. The end of the test does so too.
	Stop func()
}

// Launch starts a replica on free loopback ports, with no log unless config has one.
func Launch(t testing.TB, w *watcher.Watcher, config replica.Config) Replica {
	t.Helper()
	config.XDSAddr, config.HTTPAddr = cmp.Or(config.XDSAddr, "127.0.0.1:0"), cmp.Or(config.HTTPAddr, "127.0.0.1:0")
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	replica, err := replica.Listen(w, config)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- replica.Run(ctx) }()
	stop := sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("the replica stopped with: %v", err)
		}
	})
	t.Cleanup(stop)
	return Replica{replica, stop}
}

// Start is Launch, and waits until the replica is ready.
func Start(t testing.TB, w *watcher.Watcher, config replica.Config) Replica {
	t.Helper()
	r := Launch(t, w, config)
	xdstest.Eventually(t, r.Server.Ready)
	return r
}
