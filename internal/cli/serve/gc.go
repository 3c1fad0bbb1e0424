package serve

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// Once the first state is built, nearly all of the heap is long-lived and a push makes little
// garbage. So garbage is collected when there is gcHeadroom of it, or within these shares of
// what is live.
const (
	gcHeadroom   = 48 << 20
	minGCPercent = 10
	maxGCPercent = 25
)

// tuneGC waits for the first state, and returns the garbage of listing to the system. Unless GOGC
// is set, it then fits the garbage collector to the heap until ctx ends.
func tuneGC(ctx context.Context, synced <-chan struct{}) {
	select {
	case <-synced:
	case <-ctx.Done():
		return
	}
	debug.FreeOSMemory()
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	for current := uint64(0); os.Getenv("GOGC") == ""; {
		metrics.Read(live)
		percent := min(max(100*gcHeadroom/(1+live[0].Value.Uint64()+live[1].Value.Uint64()), minGCPercent), maxGCPercent)
		if percent != current {
			current = percent
			debug.SetGCPercent(int(percent))
		}
		if !pause.For(ctx, time.Second) {
			return
		}
	}
}
