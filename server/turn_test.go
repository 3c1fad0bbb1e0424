package server

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/peer"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/server/internal/buffered"
	"github.com/ambit-mesh/ambit/server/internal/transfer"
	"github.com/ambit-mesh/ambit/server/internal/wire"
)

// endless is a connection that always has more to read.
type endless struct{ net.Conn }

func (endless) Read(p []byte) (int, error) { return len(p), nil }

// newReceiver returns that of a ztunnel whose first request for addresses has been read.
func newReceiver(t *testing.T, limiter *transfer.Limiter) *receiver {
	st := &stream{ctx: t.Context(), conn: &conn{raw: limiter.Wrap(endless{}, "")}, who: identity{id: "ztunnel~"}}
	st.conn.buffered = buffered.NewBudget(buffered.Limits{Bytes: maxBuffered}).Wrap(endless{}, nil, nil)
	r := &receiver{stream: st, sender: &sender{stream: st}, limiter: rate.NewLimiter(requestRate, requestRate)}
	r.sender.wakes.Store(1) // the test runs it
	r.hear(t, cache.Address)
	return r
}

func (r *receiver) hear(t *testing.T, typ cache.Type, subscribe ...string) {
	if _, err := r.handle(&wire.Incoming{Request: wire.Request{TypeURL: []byte(typ.URL()), Subscribe: subscribe}}); err != nil {
		t.Error(err)
	}
}

func TestAddressesWaitForALargePolicyRequestThatQueuesForAPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := transfer.NewLimiter(1, 3*ztunnelPairWait)
		limiter.Acquire(t.Context(), limiter.Wrap(nil, ""))
		r := newReceiver(t, limiter)
		go func() {
			for range 2 {
				_, _ = r.conn.raw.Read(make([]byte, transfer.Large)) // it never fails
			}
			r.hear(t, cache.Authorization)
			r.conn.raw.EndMessage().Release()
		}()
		in, ok := r.sender.takeTurn()
		for ; !ok; in, ok = r.sender.takeTurn() {
			time.Sleep(time.Millisecond)
		}
		if len(in.requests) != 2 {
			t.Error("the addresses were answered alone")
		}
		time.Sleep(time.Minute)
	})
}

func TestAFloodIsPacedByItsNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newReceiver(t, transfer.NewLimiter(1, time.Second)), time.Now()
		r.hear(t, cache.Address, make([]string, 3*requestRate*namesPerRequest)...)
		if got := time.Since(start).Round(time.Second); got != 2*time.Second {
			t.Errorf("the next request was read after %v, want 2s", got)
		}
	})
}

func TestManySmallCallsAreNotOneLargeMessage(t *testing.T) {
	c := &conn{raw: transfer.NewLimiter(1, time.Hour).Wrap(endless{}, "")}
	ctx := peer.NewContext(t.Context(), &peer.Peer{AuthInfo: c})
	for i := range 4 {
		if _, err := c.raw.Read(make([]byte, transfer.Large/2)); err != nil || c.raw.Transferring() {
			t.Fatalf("call %d took a permit (%v)", i, err)
		}
		if _, err := endMessage(ctx, nil, nil, func(context.Context, any) (any, error) { return c, nil }); err != nil {
			t.Fatal(err)
		}
	}
}
