package server_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/server"
)

func TestASlowClientsBacklogMerges(t *testing.T) {
	const changes = 200
	r := start(t, server.Options{})
	slow, fast := r.connect("node-0"), r.connect("node-0")
	r.barrier(slow) // by now the server has seen it acknowledge
	r.barrier(fast)
	for generation := range changes {
		r.set(pods(1, 1, generation)...)
		fast.Until(cache.Address)
	}
	r.set(fixture.Pod("a/urgent", "node-0", fixture.IP(9999), "app=web"))
	if n := len(slow.Await(holds(slow, "a/urgent"))); n > changes/4 {
		t.Errorf("its own pod came behind %d responses", n)
	}
	fast.Await(holds(fast, "a/urgent"))
	if err := slow.Differences(fast.State); err != nil {
		t.Error(err)
	}
}

func TestAClientThatStopsReadingIsClosedAndDelaysNobody(t *testing.T) {
	for name, acknowledges := range map[string]bool{"after acknowledging": true, "having never acknowledged": false} {
		t.Run(name, func(t *testing.T) {
			r := start(t, server.Options{StallTimeout: 2 * time.Second})
			healthy, stuck := r.connect("node-1"), xdstest.Dial(t, r.addr, "node-0")
			if stuck.Subscribe(cache.Address, cache.Authorization); acknowledges {
				stuck.Until(cache.Address)
			}
			for generation := 0; r.Stats().Evictions == 0; generation++ {
				if generation == 3000 {
					t.Fatal("the stuck client was never closed")
				}
				r.set(pods(20, 2, generation)...)
				r.barrier(healthy)
				time.Sleep(10 * time.Millisecond)
			}
			expectEnd(t, stuck, codes.Unavailable, "neither read nor acknowledged")
			r.barrier(healthy)
			xdstest.Eventually(t, func() error {
				if s := r.cache.Stats(); s.Subscriptions != 1 {
					return fmt.Errorf("the cache still has %+v", s)
				}
				return nil
			})
		})
	}
}

func TestAClientThatFallsOffTheLogIsToldToResume(t *testing.T) {
	r := launch(t, cache.Options{LogBytes: 1}, server.Options{})
	r.set()
	slow := r.connect("node-0")
	r.barrier(slow)
	fast := r.connect("node-0") // only now, since two revisions in a row could drop it too
	r.barrier(fast)
	for generation := range 50 {
		r.set(pods(1, 1, generation)...)
		fast.Until(cache.Address)
	}
	var err error
	for err == nil {
		var response *xdstest.Response
		if response, err = slow.Recv(); err == nil {
			err = slow.Apply(response)
			slow.Send(&xdstest.Request{TypeUrl: response.GetTypeUrl(), ResponseNonce: response.GetNonce()})
		}
	}
	if !strings.Contains(err.Error(), "further behind") {
		t.Fatalf("the stream ended with %v", err)
	}
	slow.Redial(r.addr)
	slow.Subscribe(cache.Address, cache.Authorization)
	slow.Await(func() error { return errors.Join(slow.Differences(fast.State), slow.CheckIndexes()) })
}

func TestAFloodIsReadWhileSendingIsBlockedAndThenClosed(t *testing.T) {
	r := start(t, server.Options{}, pods(2000, 2, 0)...)
	healthy, flooder := r.connect("node-1"), xdstest.Dial(t, r.addr, "node-0")
	flooder.Subscribe(cache.Address, cache.Authorization)
	request := &xdstest.Request{TypeUrl: cache.Address.URL(), ResourceNamesSubscribe: []string{"*", strings.Repeat("x", 2000)}}
	var flooding sync.WaitGroup
	defer flooding.Wait()
	flooding.Go(func() {
		for range 50_000 {
			if !flooder.Send(request) {
				return
			}
		}
	})
	r.barrier(healthy)
	r.awaitEvictions(1)
	expectEnd(t, flooder, codes.ResourceExhausted, "faster than it reads")
	r.barrier(healthy)
}

func TestSilentAndStalledNewClientsLockNobodyOut(t *testing.T) {
	r := start(t, server.Options{StallTimeout: time.Hour}, pods(2000, 10, 0)...)
	established := r.connect("node-0")
	for range 24 {
		xdstest.Dial(t, r.addr, "silent")
		xdstest.Dial(t, r.addr, "stalled").Subscribe(cache.Address, cache.Authorization)
	}
	r.barrier(established)
	if err := r.connect("node-0").Differences(established.State); err != nil {
		t.Error(err)
	}
}

func TestAStreamThatNeverSpeaksIsClosed(t *testing.T) {
	r := start(t, server.Options{StallTimeout: 500 * time.Millisecond})
	expectEnd(t, xdstest.Dial(t, r.addr, "n"), codes.DeadlineExceeded, "no complete request")
}
