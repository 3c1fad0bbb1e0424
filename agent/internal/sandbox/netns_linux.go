package sandbox

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

func idOf(info os.FileInfo) ID {
	stat := info.Sys().(*syscall.Stat_t)
	return ID{Device: uint64(stat.Dev), Inode: stat.Ino} //nolint:unconvert // Dev is narrower on some platforms.
}

func checkKind(fd int) error {
	// The ioctl's number may mean something else to another file system.
	var fs unix.Statfs_t
	if err := unix.Fstatfs(fd, &fs); err != nil {
		return err
	}
	if fs.Type == unix.NSFS_MAGIC {
		if kind, err := unix.IoctlRetInt(fd, unix.NS_GET_NSTYPE); err != nil || kind == unix.CLONE_NEWNET {
			return err
		}
	}
	return ErrNotNetns
}

// Cookie returns a number that no other namespace has until the node reboots. It
// is 0 before Linux 5.14.
func (n *Netns) Cookie() (cookie uint64, err error) {
	err = n.Do(func() error {
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		if cookie, err = unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE); errors.Is(err, unix.ENOPROTOOPT) {
			return nil
		}
		return err
	})
	return cookie, err
}

func dupFD(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

func enter(fd int, f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// /proc shows the main thread's namespace as the whole process's.
			// While we hold that thread, the next try gets another.
			defer runtime.UnlockOSThread()
			done <- enter(fd, f)
			return
		}
		done <- runInside(fd, f)
	}()
	return <-done
}

// runInside unlocks the calling thread only if it returned to its original
// namespace. Otherwise the thread ends with its goroutine.
func runInside(fd int, f func() error) error {
	original, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer original.Close()
	if err := unix.Setns(fd, unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter network namespace (needs CAP_SYS_ADMIN): %w", err)
	}
	err = f()
	if unix.Setns(int(original.Fd()), unix.CLONE_NEWNET) == nil {
		runtime.UnlockOSThread()
	}
	return err
}
