package demo

import (
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/lab/sim"
)

// A meter times each new pod from when it gets its IP to when a proxy has it.
// It is safe for concurrent use.
type meter struct {
	mu sync.Mutex
	// started has the pods that have an IP. The time is zero for those of the initial state.
	started       map[podName]time.Time
	recent, total tally
}

type podName struct{ namespace, name string }

const bucket = 100 * time.Microsecond

type tally struct {
	changes, pushes, timed int
	// latency counts by bucket. The last takes everything from two seconds up.
	latency [20_001]uint32
}

// changed must be called before the event is applied.
func (m *meter) changed(e sim.Event, at time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !at.IsZero() {
		m.recent.changes++
		m.total.changes++
	}
	pod, ok := e.Object.(*corev1.Pod)
	if !ok {
		return
	}
	name := podName{pod.Namespace, pod.Name}
	if _, known := m.started[name]; e.Deleted {
		delete(m.started, name)
	} else if !known && pod.Status.PodIP != "" {
		m.started[name] = at
	}
}

func (m *meter) received(u client.Update, timed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.recent.pushes++
	m.total.pushes++
	for _, r := range u.Added {
		at := m.started[podName{r.Workload.GetNamespace(), r.Workload.GetName()}]
		if timed && !at.IsZero() && u.Received.After(at) {
			m.recent.observe(u.Received.Sub(at))
			m.total.observe(u.Received.Sub(at))
		}
	}
}

// lap describes what happened since the last lap.
func (m *meter) lap() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	defer func() { m.recent = tally{} }()
	return m.recent.String()
}

func (m *meter) summary() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.total.String()
}

func (t *tally) observe(d time.Duration) {
	t.latency[min(int(d/bucket), len(t.latency)-1)]++
	t.timed++
}

func (t *tally) String() string {
	text := fmt.Sprintf("%d changes, %d pushes", t.changes, t.pushes)
	if t.timed == 0 {
		return text
	}
	return text + fmt.Sprintf(", new pod to proxy p50 %s, p99 %s", t.percentile(50), t.percentile(99))
}

func (t *tally) percentile(p int) string {
	seen := 0
	for i, n := range t.latency[:len(t.latency)-1] {
		if seen += int(n); 100*seen >= p*t.timed {
			return fmt.Sprintf("%.1f ms", (time.Duration(i+1)*bucket).Seconds()*1000)
		}
	}
	return "over 2 s"
}
