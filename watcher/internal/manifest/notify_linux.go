package manifest

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// A notifier feeds an activity from inotify. The portable libraries hide what
// matters here: when a writer closes a file, and whether a new name came from a
// rename.
type notifier struct {
	activity *activity
	fd       int
	file     *os.File
	done     sync.WaitGroup

	mu      sync.Mutex
	folders map[int]string // by watch descriptor
	buf     [64 << 10]byte
}

func newNotifier(a *activity) (*notifier, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init", err)
	}
	n := &notifier{activity: a, fd: fd, file: os.NewFile(uintptr(fd), "inotify"), folders: map[int]string{}}
	conn, err := n.file.SyscallConn()
	if err != nil {
		n.close()
		return nil, err
	}
	n.done.Go(func() {
		_ = conn.Read(func(uintptr) bool { n.drain(); return false }) // returns once the file is closed
	})
	return n, nil
}

func (n *notifier) close() {
	_ = n.file.Close()
	n.done.Wait()
}

func (n *notifier) watch(folder string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	wd, err := unix.InotifyAddWatch(n.fd, folder, unix.IN_ONLYDIR|unix.IN_EXCL_UNLINK|
		unix.IN_CREATE|unix.IN_MODIFY|unix.IN_CLOSE_WRITE|unix.IN_MOVE|unix.IN_DELETE)
	if err != nil {
		return os.NewSyscallError("inotify_add_watch", err)
	}
	for old, path := range n.folders {
		if _, known := n.folders[wd]; known {
			break
		} else if path == folder { // the folder was replaced
			n.unwatch(old)
		}
	}
	n.folders[wd] = folder
	return nil
}

// keep stops watching all other folders.
func (n *notifier) keep(folders map[string]bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for wd, folder := range n.folders {
		if !folders[folder] {
			n.unwatch(wd)
		}
	}
}

func (n *notifier) unwatch(wd int) {
	_, _ = unix.InotifyRmWatch(n.fd, uint32(wd)) // fails if the folder is gone, and its watch with it
	delete(n.folders, wd)
}

// drain records every event so far.
func (n *notifier) drain() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for {
		size, err := unix.Read(n.fd, n.buf[:])
		if err != nil || size <= 0 {
			return
		}
		for rest := n.buf[:size]; len(rest) >= unix.SizeofInotifyEvent; {
			wd, mask := int32(binary.NativeEndian.Uint32(rest)), binary.NativeEndian.Uint32(rest[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
			name := string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00"))
			if folder, ok := n.folders[int(wd)]; ok && name != "" {
				n.handle(filepath.Join(folder, name), mask)
			}
			rest = rest[end:]
		}
	}
}

func (n *notifier) handle(path string, mask uint32) {
	switch {
	case mask&unix.IN_MODIFY != 0:
		n.activity.record(path, writing)
		return // nothing is to be done before it is closed
	case mask&unix.IN_CLOSE_WRITE != 0:
		n.activity.record(path, written)
	case mask&unix.IN_MOVED_TO != 0:
		n.activity.record(path, renamed)
	case mask&unix.IN_CREATE != 0 && isNewFile(path):
		n.activity.record(path, writing)
	default:
		n.activity.remove(path)
	}
	n.activity.signal()
}

// isNewFile is false for folders and links, which no writer will close.
func isNewFile(path string) bool {
	var st unix.Stat_t
	return unix.Lstat(path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG && st.Nlink == 1
}
