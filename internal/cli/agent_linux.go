package cli

import (
	"os"
	"regexp"
	"strconv"

	"golang.org/x/sys/unix"
)

// shedProgramPages unmaps the pages of the program that have been read so far.
// Initializing every package touches most of them, and an agent, which runs on
// every node, never needs most again. Those that it does need come back.
func shedProgramPages() {
	// A mapping of a file that is read-only and has no page of its own loses nothing.
	clean := regexp.MustCompile(`(?m)^([0-9a-f]+)-([0-9a-f]+) r-[-x]p \S+ \S+ [1-9].*\n(?:[A-Z].*\n)*?Anonymous: +0 kB\n(?:[A-Z].*\n)*?Swap: +0 kB\n`)
	smaps, _ := os.ReadFile("/proc/self/smaps") // without it, the pages stay
	for _, m := range clean.FindAllSubmatch(smaps, -1) {
		start, startErr := strconv.ParseUint(string(m[1]), 16, strconv.IntSize)
		end, endErr := strconv.ParseUint(string(m[2]), 16, strconv.IntSize)
		if startErr == nil && endErr == nil {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, uintptr(start), uintptr(end-start), unix.MADV_DONTNEED)
		}
	}
}
