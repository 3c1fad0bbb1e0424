package server_test

import (
	"testing"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/server"
)

func TestOnlyProxiesWithoutVersionsCostAResend(t *testing.T) {
	r := start(t, server.Options{}, pods(100, 4, 0)...)
	state := r.cache.Stats().Bytes[cache.Address]
	for _, c := range []struct {
		release ztunnel.Release
		want    int
	}{{31, 0}, {30, state / 2}, {ztunnel.Newest, state / 3}, {26, state / 2}} {
		p := xdstest.Dial(t, r.addr, "node-0")
		p.Release = c.release
		p.Subscribe(cache.Address, cache.Authorization)
		p.Until(cache.Address)
		if got := r.ResendBytes(); got != c.want || state == 0 {
			t.Errorf("with a proxy of %s: got %d, want %d", c.release, got, c.want)
		}
	}
}
