//go:build unix

package manifest

import "syscall"

// fileID is equal for versions that are the same, and for few others.
func (v version) fileID() uint64 { return v.info.Sys().(*syscall.Stat_t).Ino }
