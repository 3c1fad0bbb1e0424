package zds

import "syscall"

// rights is the control message that passes a file descriptor.
func rights(fd int) []byte { return syscall.UnixRights(fd) }
