package ca

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestBusyCallersCannotFillTheQueue(t *testing.T) {
	q := newQueue(nil)
	var tickets []ticket
	// fill returns how many requests of a caller are let in, of some.
	fill := func(caller string, requests int) (admitted int) {
		for range requests {
			if place, err := q.enter(caller); err == nil {
				tickets, admitted = append(tickets, place), admitted+1
			} else if status.Code(err) != codes.ResourceExhausted {
				t.Fatal(err)
			}
		}
		return admitted
	}
	for i := range crowded / maxWaitingPerCaller {
		if got := fill("busy "+strconv.Itoa(i), 100); got != maxWaitingPerCaller {
			t.Fatalf("a caller has %d requests waiting, want %d", got, maxWaitingPerCaller)
		}
	}
	for i := range maxWaiting - crowded {
		if got := fill(strconv.Itoa(i), 2); got != 1 {
			t.Fatalf("in a crowd a caller has %d requests waiting, want 1", got)
		}
	}
	if fill("late", 1) != 0 {
		t.Error("a full queue lets a request in")
	}
	for _, place := range tickets {
		place.leave()
	}
	if q.waiting+len(q.callers) != 0 {
		t.Errorf("%d requests of %d callers remain", q.waiting, len(q.callers))
	}
}

func TestCallersTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(func() uint64 { return 0 })
		var release func()
		for len(q.turns) > 0 {
			release = must(must(q.enter("first")).awaitTurn(t.Context()))
		}
		order := make(chan rune, 9)
		for _, caller := range "aaaaabbcc" {
			go func() {
				done := must(must(q.enter(string(caller))).awaitTurn(t.Context()))
				order <- caller
				time.Sleep(time.Millisecond)
				done()
			}()
			synctest.Wait()
		}
		release()
		time.Sleep(time.Second)
		got := ""
		for len(order) > 0 {
			got += string(<-order)
		}
		if want := "abcabcaaa"; got != want {
			t.Errorf("requests were served in the order %s, want %s", got, want)
		}
	})
}

func TestSigningGivesWayToPushesButIsNotStarved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pushes atomic.Uint64
		var pushUntil time.Time
		q := newQueue(func() uint64 {
			if time.Now().Before(pushUntil) {
				pushes.Add(1)
			}
			return pushes.Load()
		})
		place := must(q.enter("a"))
		// One turn is left, and the others are busy.
		for len(q.turns) > 1 {
			must(place.awaitTurn(t.Context()))
		}
		took := func(requests int) time.Duration {
			began := time.Now()
			for range requests {
				must(place.awaitTurn(t.Context()))()
			}
			return time.Since(began)
		}
		if got := took(100); got != 0 {
			t.Errorf("with nothing to push, requests waited %v", got)
		}
		pushUntil = time.Now().Add(10 * time.Millisecond)
		if got := took(100); got != 10*time.Millisecond {
			t.Errorf("during 10 ms of pushes, requests waited %v", got)
		}
		pushUntil = time.Now().Add(time.Hour)
		if got := took(3 * (1 + forcedTurns)); got != 3*maxPause {
			t.Errorf("during endless pushes, requests waited %v, want %v", got, 3*maxPause)
		}

		must(place.awaitTurn(t.Context()))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := place.awaitTurn(ctx); status.Code(err) != codes.DeadlineExceeded {
			t.Errorf("with every turn taken, a request gets %v", err)
		}
	})
}
