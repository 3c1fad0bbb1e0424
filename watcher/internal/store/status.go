package store

import "time"

// Status is the health of a source.
type Status struct {
	// Unready, when not nil, says why the facts must not be given to a new
	// client: a kind has not synced, is forbidden or has gone stale, or the mesh
	// ConfigMap has been unreadable or missing since the start.
	Unready error
	// Cause is set when Unready is something that waiting is unlikely to end.
	Cause Cause
	// Degraded, when not nil, says why the source is not delivering, in a way
	// that leaves readiness alone, such as an API server that is unavailable.
	Degraded error
	// Staleness is how far the facts may lag behind the source. It is zero
	// while every kind is being delivered.
	Staleness time.Duration
	// Events counts the objects received, and Irrelevant those that changed no
	// fact. The store counts them, so a source leaves them zero.
	Events, Irrelevant uint64
}

// A Cause is a reason why an API server cannot be read.
type Cause string

// The causes of an unready source.
const (
	Forbidden       Cause = "forbidden"       // RBAC denies a read
	Unauthenticated Cause = "unauthenticated" // the credentials are rejected, or cannot be obtained
	Unreachable     Cause = "unreachable"     // the connection is refused, or the host is unknown
	Untrusted       Cause = "untrusted"       // the server's certificate does not verify
)
