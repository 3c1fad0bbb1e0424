//go:build !linux

package apiserver

import "os/exec"

// Only Linux can tie a child to its parent. Elsewhere, a parent that crashes
// before Close leaves the child running.
func dieWithParent(*exec.Cmd) {}
