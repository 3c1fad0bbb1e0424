// Package rootsock listens on a Unix socket that only root may use.
package rootsock

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// A Listener is safe for concurrent use.
type Listener struct {
	network, path string

	mu     sync.Mutex
	socket *net.UnixListener
	file   fs.FileInfo
	closed bool
}

// Listen takes the place of any socket that is at path.
func Listen(network, path string) (*Listener, error) {
	if limit := len(syscall.RawSockaddrUnix{}.Path) - 1; len(path) > limit {
		return nil, fmt.Errorf("the path %s has %d bytes, and a socket's can have %d", path, len(path), limit)
	}
	l := &Listener{network: network, path: path}
	if err := l.bind(); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Listener) bind() error {
	if err := os.MkdirAll(filepath.Dir(l.path), 0o755); err != nil {
		return err
	}
	if old, err := os.Lstat(l.path); err == nil {
		if old.Mode().Type() != fs.ModeSocket {
			return fmt.Errorf("%s exists and is not a socket", l.path)
		}
		if err := os.Remove(l.path); err != nil {
			return err
		}
	}
	socket, err := net.ListenUnix(l.network, &net.UnixAddr{Name: l.path})
	if err != nil {
		return err
	}
	// The peer check covers the moment before the mode is set.
	file, err := os.Lstat(l.path)
	if err = errors.Join(err, os.Chmod(l.path, 0o600)); err != nil {
		socket.Close()
		return err
	}
	socket.SetUnlinkOnClose(false)
	if l.socket != nil {
		l.socket.Close()
	}
	l.socket, l.file = socket, file
	return nil
}

func (l *Listener) inPlace() bool {
	now, err := os.Lstat(l.path)
	return err == nil && os.SameFile(now, l.file)
}

// EnsureListening re-creates the socket if its file was removed or refuses
// connections. It leaves the path to another program that is listening there.
func (l *Listener) EnsureListening() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || l.inPlace() {
		return nil
	}
	conn, err := net.DialTimeout(l.network, l.path, time.Second)
	if err == nil {
		conn.Close()
		return fmt.Errorf("another program listens on %s", l.path)
	}
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ECONNREFUSED) {
		return err
	}
	return l.bind()
}

func (l *Listener) current() *net.UnixListener {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.socket
}

// Accept returns the next connection, or an error if it is not root's. After
// Close the error is [net.ErrClosed].
func (l *Listener) Accept() (*net.UnixConn, error) {
	for {
		socket := l.current()
		conn, err := socket.AcceptUnix()
		if err != nil && socket != l.current() {
			continue
		} else if err != nil {
			return nil, err
		}
		if err := checkPeer(conn); err != nil {
			conn.Close()
			return nil, err
		}
		return conn, nil
	}
}

// Close removes the socket, unless a successor has put its own there.
func (l *Listener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil
	}
	l.closed = true
	var err error
	if l.inPlace() {
		err = os.Remove(l.path)
	}
	return errors.Join(err, l.socket.Close())
}
