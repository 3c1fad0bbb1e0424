// Package sandbox holds pods' network namespaces and finds those of running pods.
//
// An open handle keeps its namespace alive, so whoever opens one closes it.
// Only Linux has namespaces; elsewhere Open fails.
package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/vishvananda/netlink"
)

// ErrNotNetns is the error for another kind of file, such as what an unmount leaves.
var ErrNotNetns = errors.New("the file is not a network namespace")

// An ID tells namespaces apart. The kernel reuses it once a namespace is gone,
// so it is proof of identity only while a handle is open.
type ID struct{ Device, Inode uint64 }

func (id ID) String() string { return fmt.Sprintf("net:[%d]", id.Inode) }

// A Netns is a handle on a network namespace. It is safe for concurrent use,
// and its methods fail after Close.
type Netns struct {
	file *os.File
	id   ID
}

// Open opens a runtime's bind mount of a network namespace, or a path such as
// /proc/PID/ns/net. It refuses any other kind of file.
func Open(path string) (*Netns, error) {
	// O_NONBLOCK, or a path that names a FIFO would hang.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, fmt.Errorf("open network namespace: %w", err)
	}
	n := &Netns{file: file}
	info, err := file.Stat()
	if err == nil {
		n.id = idOf(info)
		err = n.Control(checkKind)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("open network namespace %q: %w", path, err)
	}
	return n, nil
}

// ID returns the namespace's identity.
func (n *Netns) ID() ID { return n.id }

// Close releases the handle.
func (n *Netns) Close() error { return n.file.Close() }

// Dup returns a second handle, which is closed on its own.
func (n *Netns) Dup() (*Netns, error) {
	var dup *Netns
	err := n.Control(func(fd int) error {
		copied, err := dupFD(fd)
		if err == nil {
			dup = &Netns{file: os.NewFile(uintptr(copied), n.file.Name()), id: n.id}
		}
		return err
	})
	return dup, err
}

// Control calls f with the handle's descriptor, which is valid until f returns.
func (n *Netns) Control(f func(fd int) error) error {
	raw, err := n.file.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	if err := raw.Control(func(fd uintptr) { result = f(int(fd)) }); err != nil {
		return fmt.Errorf("network namespace %v: %w", n.id, err)
	}
	return result
}

// threads bounds the threads that are inside namespaces.
var threads = make(chan struct{}, 4)

// Visits counts the calls of [Netns.Do], which are most of the agent's work in the kernel.
var Visits atomic.Int64

// Do runs f on a thread that is inside the namespace. Sockets that f opens stay
// in the namespace; goroutines that it starts are outside. f must not call Do.
func (n *Netns) Do(f func() error) error {
	Visits.Add(1)
	threads <- struct{}{}
	defer func() { <-threads }()
	return n.Control(func(fd int) error { return enter(fd, f) })
}

// Addrs returns the namespace's addresses, interface by interface, without
// link-local ones and those of the loopback interface.
func (n *Netns) Addrs() (addrs []netip.Addr, err error) {
	const loopback = 1 // its index in every namespace
	var held []netlink.Addr
	// The package net would list all addresses once for each interface.
	err = n.Do(func() (err error) {
		for range 3 { // a change interrupts the listing
			if held, err = netlink.AddrList(nil, syscall.AF_UNSPEC); err == nil {
				break
			}
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("list the addresses in %v: %w", n.id, err)
	}
	held = slices.DeleteFunc(held, func(a netlink.Addr) bool { return a.IPNet == nil || a.LinkIndex == loopback })
	slices.SortStableFunc(held, func(a, b netlink.Addr) int { return cmp.Compare(a.LinkIndex, b.LinkIndex) })
	for _, a := range held {
		if ip, _ := netip.AddrFromSlice(a.IP); ip.Unmap().IsGlobalUnicast() {
			addrs = append(addrs, ip.Unmap())
		}
	}
	return addrs, nil
}
