package reconcile

import (
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
)

// scansPerPeriod bounds the routine readings of /proc, however many pods are looked for.
const scansPerPeriod = 5

// A finder finds the sandboxes that the plugin did not report.
type finder struct {
	proc  string
	reuse time.Duration

	mu           sync.Mutex
	index        *sandbox.Index
	began, ended time.Time
}

// open never calls a sandbox missing by a reading older than the last news of its pod.
func (f *finder) open(uid string, ips []netip.Addr, news time.Time) (*sandbox.Netns, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.index != nil && time.Since(f.ended) <= f.reuse {
		if ns, err := f.index.Open(uid, ips); err == nil || !f.began.Before(news) {
			return ns, err
		}
	}
	f.began = time.Now()
	index, err := sandbox.Scan(f.proc)
	f.index, f.ended = index, time.Now()
	if err != nil {
		// Not wrapped, because a missing /proc does not mean a missing sandbox.
		return nil, errors.New("look for the pod's processes: " + err.Error())
	}
	return index.Open(uid, ips)
}
