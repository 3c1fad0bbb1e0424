package admit

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestAPlaceIsFreedByLeavingOrByStandingStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := NewGate(2), time.Now()
		first := g.Enter(t.Context(), nil)
		g.Enter(t.Context(), nil)
		first.Leave()
		first.Leave() // which must not free the other's place
		if g.Enter(t.Context(), nil); time.Since(start) != 0 {
			t.Errorf("waited %v for a free place", time.Since(start))
		}
		ctx, cancel := context.WithTimeout(t.Context(), checkEvery/2)
		defer cancel()
		if g.Enter(ctx, nil) != nil {
			t.Error("a third place was given out")
		}
		if g.Enter(t.Context(), nil).Leave(); time.Since(start) != checkEvery {
			t.Errorf("idle holders kept their places for %v, want %v", time.Since(start), checkEvery)
		}
	})
}
