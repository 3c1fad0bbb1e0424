//go:build !linux

package istiod

import "os/exec"

func dieWithParent(*exec.Cmd) {}
