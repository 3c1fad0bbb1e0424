package proc

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Read returns a process's usage. It fails once the process has gone.
func Read(pid int) (Usage, error) {
	// This is the ID that clock_getcpuclockid(3) gives. /proc counts only in ticks of 10 ms.
	var cpu unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|2), &cpu); err != nil {
		return Usage{}, err
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return Usage{time.Duration(cpu.Nano()), size(status, "VmRSS"), size(status, "VmHWM")}, err
}

// ResetPeak makes a process's peak start again from its resident size, where the kernel allows that.
func ResetPeak(pid int) {
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0)
}

// MachineCPU returns the time that all cores have been busy or stolen, or zero if that is unknown.
func MachineCPU() (busy time.Duration) {
	stat, _ := os.ReadFile("/proc/stat")
	line, _, _ := strings.Cut(string(stat), "\n")
	const idle, iowait, guest = 4, 5, 9
	for i, field := range strings.Fields(line) {
		if ticks, err := strconv.ParseInt(field, 10, 64); err == nil && i != idle && i != iowait && i < guest {
			busy += time.Duration(ticks) * 10 * time.Millisecond
		}
	}
	return busy
}

// Hardware returns the processor's name and the bytes of memory, as far as they are known.
func Hardware() (cpu string, memory int64) {
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	meminfo, _ := os.ReadFile("/proc/meminfo")
	return value(cpus, "model name"), size(meminfo, "MemTotal")
}

func value(text []byte, key string) string {
	for line := range strings.Lines(string(text)) {
		if k, v, _ := strings.Cut(line, ":"); strings.TrimSpace(k) == key {
			return strings.TrimSpace(v)
		}
	}
	return ""
}

func size(text []byte, key string) int64 {
	kib, _ := strconv.ParseInt(strings.TrimSuffix(value(text, key), " kB"), 10, 64)
	return kib << 10
}

// Nap sleeps for a short time, more exactly than time.Sleep.
func Nap(d time.Duration) {
	for left := unix.NsecToTimespec(int64(d)); d > 0 && errors.Is(unix.Nanosleep(&left, &left), unix.EINTR); {
		d = time.Duration(left.Nano())
	}
}
