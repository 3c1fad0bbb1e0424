//go:build unix

package server

import (
	"math"
	"syscall"
)

func openFileLimit() int {
	limit := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // it fails only for an unknown resource
	return int(min(limit.Cur, math.MaxInt32))
}
