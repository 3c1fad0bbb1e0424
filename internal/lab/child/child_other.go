//go:build !linux

package child

import "os/exec"

// Only Linux can tie a child to its parent. Elsewhere, a parent that crashes
// before Stop leaves the child running.
func dieWithParent(*exec.Cmd) {}
