//go:build !linux

package zds

// Only Linux has a network namespace to pass.
func rights(int) []byte { return nil }
