//go:build !linux

package proc

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// Read returns a process's usage. It fails once the process has gone.
func Read(pid int) (Usage, error) {
	out, err := exec.Command("ps", "-o", "rss=", "-o", "time=", "-p", strconv.Itoa(pid)).Output()
	if err != nil {
		return Usage{}, err
	}
	var kib int64
	var clock string
	if _, err := fmt.Sscan(string(out), &kib, &clock); err != nil {
		return Usage{}, fmt.Errorf("read the output of ps: %w", err)
	}
	var seconds float64
	for part := range strings.SplitSeq(clock, ":") {
		n, err := strconv.ParseFloat(part, 64)
		if err != nil {
			return Usage{}, fmt.Errorf("read the output of ps: %w", err)
		}
		seconds = seconds*60 + n
	}
	return Usage{CPU: time.Duration(seconds * float64(time.Second)), Resident: kib << 10}, nil
}

// ResetPeak does nothing here.
func ResetPeak(int) {}

// MachineCPU is unknown here.
func MachineCPU() time.Duration { return 0 }

// Hardware is unknown here.
func Hardware() (cpu string, memory int64) { return "", 0 }

// Nap sleeps for a short time.
func Nap(d time.Duration) { time.Sleep(d) }
