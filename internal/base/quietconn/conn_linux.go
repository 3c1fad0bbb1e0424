//go:build !race

package quietconn

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// Wrap returns a connection that behaves as conn does.
func Wrap(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	c := &quiet{TCPConn: tcp}
	c.raw, _ = tcp.SyscallConn() // it fails only for the zero value
	c.in.try, c.out.try = c.in.read, c.out.write
	return c
}

type quiet struct {
	*net.TCPConn
	raw     syscall.RawConn
	in, out transfer
}

// A transfer is the current call in one direction.
type transfer struct {
	mu    sync.Mutex
	data  []byte
	done  int
	errno syscall.Errno
	// try reports false if the socket must be waited for. It is kept to spare each call an allocation.
	try func(fd uintptr) bool
}

func (c *quiet) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := c.run(&c.in, "read", p, c.raw.Read)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (c *quiet) Write(p []byte) (int, error) { return c.run(&c.out, "write", p, c.raw.Write) }

func (c *quiet) run(t *transfer, op string, p []byte, until func(func(uintptr) bool) error) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data, t.done, t.errno = p, 0, 0
	err := until(t.try)
	if t.data = nil; err == nil && t.errno != 0 {
		err = &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError(op, t.errno)}
	}
	return t.done, err
}

func (t *transfer) read(fd uintptr) bool {
	t.call(syscall.SYS_READ, fd)
	return t.errno != syscall.EAGAIN
}

func (t *transfer) write(fd uintptr) bool {
	for t.errno = 0; t.errno == 0 && t.done < len(t.data); {
		t.call(syscall.SYS_WRITE, fd)
	}
	return t.errno != syscall.EAGAIN
}

func (t *transfer) call(trap, fd uintptr) {
	var n uintptr
	for t.errno = syscall.EINTR; t.errno == syscall.EINTR; {
		n, _, t.errno = syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(&t.data[t.done])), uintptr(len(t.data)-t.done))
	}
	if t.errno == 0 {
		t.done += int(n)
	}
}
