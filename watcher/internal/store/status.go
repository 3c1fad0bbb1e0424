package store

import "time"

// Health is what a source says of itself. watcher.Status explains the fields.
type Health struct {
	Unready   error
	Degraded  error
	Staleness time.Duration
}
