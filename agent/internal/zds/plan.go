package zds

import (
	"fmt"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
	zdspb "github.com/ambit-mesh/ambit/proto/istio/workload/zds"
)

// Retries begin at firstRetry and double. A pod that breaks connections makes
// ztunnel unready each time, so it waits longer than one that is refused.
const (
	firstRetry         = 100 * time.Millisecond
	maxRefusalRetry    = 5 * time.Second
	maxDisconnectRetry = time.Minute
)

func backoff(failures int, limit time.Duration) time.Duration {
	return min(firstRetry<<min(failures-1, 16), limit)
}

// A record is what one connection was last told about a pod. It is zero after a keep.
type record struct {
	info  Pod
	netns sandbox.ID
	// version is pod.changed as of the add.
	version  uint64
	refusal  error
	refusals int
	retryAt  time.Time
}

// outdated reports whether the proxy must be deleted before the pod is added:
// ztunnel ignores an add for a namespace that it serves, even with new names.
func (r record) outdated(p *pod) bool {
	return r.netns == p.id && (r.version < p.restarted || r.info != p.Pod)
}

// A step is one request. Steps are chosen and finished under the server's lock.
type step struct {
	request *zdspb.WorkloadRequest
	// For an add: the pod, and what the connection will know once it is answered.
	pod    *pod
	record record
}

// next chooses the connection's next step. Without one, it returns when a retry
// is due, or the zero time.
//
// ztunnel exits on a keep or a second snapshot_sent after the first, and stops
// the proxy of any pod that was not named before it.
func (c *conn) next(now time.Time) (*step, time.Time) {
	s := c.server
	for uid := range c.sent {
		if s.pods[uid] == nil {
			return c.del(uid), time.Time{}
		}
	}
	var fresh, retry *pod
	var due time.Time
	for uid, p := range s.pods {
		r, named := c.sent[uid]
		if !named && !c.snapshotSent && (p.netns == nil || p.disconnects > 0) {
			c.sent[uid] = record{}
			return &step{request: &zdspb.WorkloadRequest{Payload: &zdspb.WorkloadRequest_Keep{Keep: &zdspb.KeepWorkload{Uid: uid}}}}, time.Time{}
		}
		at := p.notBefore
		switch {
		case p.netns == nil:
			continue
		case r.outdated(p):
			if c.snapshotSent {
				return c.del(uid), time.Time{}
			}
			continue
		case r.version != p.changed && p.disconnects == 0:
			if fresh == nil || p.changed < fresh.changed {
				fresh = p
			}
			continue
		case r.version == p.changed && r.refusal == nil:
			continue
		case r.retryAt.After(at):
			at = r.retryAt
		}
		if retry == nil || at.Before(due) {
			retry, due = p, at
		}
	}
	switch {
	case fresh != nil:
		return c.add(fresh), time.Time{}
	case s.complete && !c.snapshotSent:
		c.snapshotSent = true
		return &step{request: &zdspb.WorkloadRequest{Payload: &zdspb.WorkloadRequest_SnapshotSent{SnapshotSent: &zdspb.SnapshotSent{}}}}, time.Time{}
	case retry != nil && !due.After(now):
		return c.add(retry), time.Time{}
	}
	return nil, due
}

func (c *conn) add(p *pod) *step {
	return &step{request: p.addRequest(), pod: p, record: record{info: p.Pod, netns: p.id, version: p.changed}}
}

// del forgets the pod at once, so that it is not reported as served meanwhile.
func (c *conn) del(uid string) *step {
	delete(c.sent, uid)
	return &step{request: &zdspb.WorkloadRequest{Payload: &zdspb.WorkloadRequest_Del{Del: &zdspb.DelWorkload{Uid: uid}}}}
}

// finish records a step's outcome: an ACK with this error text, or else err. It
// returns an error if the connection must end.
func (c *conn) finish(st *step, refusal string, err error) error {
	p := st.pod
	switch {
	case err != nil:
		if p != nil {
			// If another ztunnel serves the pod, the fault is the peer's.
			if status, _ := c.server.status(p.UID); status.Acked == 0 {
				p.disconnects++
				p.notBefore = time.Now().Add(backoff(p.disconnects, maxDisconnectRetry))
			}
			return fmt.Errorf("add pod %s/%s: %w", p.Namespace, p.Name, err)
		}
		return err
	case p == nil && refusal != "":
		// We no longer know what it holds. A new connection starts from a snapshot.
		return fmt.Errorf("ztunnel refused %v: %q", st.request, refusal)
	case p == nil:
		return nil
	}
	p.disconnects, p.notBefore = 0, time.Time{}
	r := st.record
	if refusal != "" {
		r.refusal = fmt.Errorf("ztunnel refused the pod: %q", refusal)
		r.refusals = c.sent[p.UID].refusals + 1
		r.retryAt = time.Now().Add(backoff(r.refusals, maxRefusalRetry))
	}
	c.sent[p.UID] = r
	return nil
}
