// Package pause sleeps in a way that can be cancelled.
package pause

import (
	"context"
	"time"
)

// For waits until d has passed or ctx ends, and reports whether ctx goes on.
func For(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
