// Package proc reads what processes use.
package proc

import "time"

// A Usage is what a process has used.
type Usage struct {
	CPU time.Duration
	// Resident and Peak are in bytes. Peak is zero where the system does not keep it.
	Resident, Peak int64
}
