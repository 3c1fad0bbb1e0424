package capture

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The socket options of iptables-legacy, which are alike for both families.
const (
	legacyGetInfo    = 64
	legacyGetEntries = 65
	// An info is a table's name, twelve numbers and the size of its entries.
	legacyNameSize = 32
	legacyInfoSize = 84
	// Entries follow the name and the size, aligned.
	legacyHeaderSize = 40
)

// In a table's entries, a chain begins with an ERROR target that holds its name.
var legacyChain = regexp.MustCompile(`ERROR\x00(?s:.{0,24}?)(` + istioChainPrefix + `[A-Z_]+)\x00`)

// legacyIstioChains reads the calling thread's namespace.
func legacyIstioChains(f family) ([]string, error) {
	// Asking for a table creates it, so ask only for those that exist.
	names, err := os.ReadFile("/proc/thread-self/net/" + f.name + "_tables_names")
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var chains []string
	for _, table := range strings.Fields(string(names)) {
		entries, err := legacyEntries(f, table)
		if err != nil {
			return nil, fmt.Errorf("table %s: %w", table, err)
		}
		for _, m := range legacyChain.FindAllSubmatch(entries, -1) {
			chains = append(chains, fmt.Sprintf("%s %s %s", f.name, table, m[1]))
		}
	}
	return chains, nil
}

func legacyEntries(f family, table string) ([]byte, error) {
	fd, err := unix.Socket(int(f.number), unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	level := unix.SOL_IP
	if f == ipv6 {
		level = unix.SOL_IPV6
	}
	get := func(option int, buf []byte) error {
		copy(buf[:legacyNameSize-1], table)
		size := uint32(len(buf))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(level), uintptr(option),
			uintptr(unsafe.Pointer(&buf[0])), uintptr(unsafe.Pointer(&size)), 0)
		if errno != 0 {
			return errno
		}
		return nil
	}
	info := make([]byte, legacyInfoSize)
	if err := get(legacyGetInfo, info); err != nil {
		return nil, err
	}
	size := info[legacyInfoSize-4:]
	entries := make([]byte, legacyHeaderSize+int(binary.NativeEndian.Uint32(size)))
	copy(entries[legacyNameSize:], size)
	return entries, get(legacyGetEntries, entries)
}
