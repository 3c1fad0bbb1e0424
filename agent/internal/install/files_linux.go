package install

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// exchange atomically swaps two files.
func exchange(a, b string) error {
	err := unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE)
	if errors.Is(err, unix.EINVAL) { // the file system cannot
		return errors.ErrUnsupported
	}
	return err
}

// copyOwner does its best. Runtimes run as root and can read the file either way.
func copyOwner(from os.FileInfo, to string) {
	if stat, ok := from.Sys().(*syscall.Stat_t); ok {
		_ = os.Chown(to, int(stat.Uid), int(stat.Gid))
	}
}
