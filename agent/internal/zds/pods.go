package zds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
	zdspb "github.com/ambit-mesh/ambit/proto/istio/workload/zds"
)

// maxRequest is the size of ztunnel's buffer.
const maxRequest = 1024

// The reasons, besides a refusal, why no ztunnel serves a pod.
var (
	ErrUnknownPod = errors.New("the pod has not been given to the ZDS server")
	ErrNoNetns    = errors.New("the pod's network namespace is not known")
	ErrNoZtunnel  = errors.New("no ztunnel is connected")
	ErrNoAnswer   = errors.New("ztunnel has not yet acknowledged the pod")
)

// A Pod is how ztunnel finds a pod among its workloads.
type Pod struct {
	UID, Name, Namespace, ServiceAccount string
}

// A Netns is a handle on a network namespace.
type Netns interface {
	ID() sandbox.ID
	Dup() (*sandbox.Netns, error)
}

type pod struct {
	Pod
	// netns is ours to close, and nil for a pod that is only kept.
	netns *sandbox.Netns
	id    sandbox.ID
	// These are values of Server.version. A connection that added the pod before
	// changed adds it again; one that did so before restarted deletes it first.
	changed, restarted uint64
	// disconnects counts the connections in a row that broke while adding the pod.
	// It then goes last, and not before notBefore.
	disconnects int
	notBefore   time.Time
}

func (p *pod) release() {
	if p.netns != nil {
		p.netns.Close()
		p.netns = nil
	}
}

func (p Pod) addRequest() *zdspb.WorkloadRequest {
	info := &zdspb.WorkloadInfo{Name: p.Name, Namespace: p.Namespace, ServiceAccount: p.ServiceAccount}
	return &zdspb.WorkloadRequest{Payload: &zdspb.WorkloadRequest_Add{Add: &zdspb.AddWorkload{Uid: p.UID, WorkloadInfo: info}}}
}

// Set declares that a pod should have a proxy in netns. The server takes a handle
// of its own, so the caller still closes netns. Declaring the same again costs
// nothing; with another namespace, the proxy is replaced.
//
// With a nil netns the pod is only kept: ztunnel keeps any proxy that it has, and
// starts none.
func (s *Server) Set(info Pod, netns Netns) error {
	if info.UID == "" {
		return fmt.Errorf("pod %s/%s has no UID", info.Namespace, info.Name)
	}
	encoded, err := proto.Marshal(info.addRequest())
	if err != nil {
		return fmt.Errorf("pod %q: %w", info.UID, err)
	}
	if len(encoded) > maxRequest {
		return fmt.Errorf("pod %q: its UID and names take %d bytes, and ztunnel reads only %d", info.UID, len(encoded), maxRequest)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	s.version++
	p, old := &pod{Pod: info, changed: s.version}, s.pods[info.UID]
	if netns != nil {
		p.id = netns.ID()
	}
	if old != nil && old.Pod == info && old.id == p.id {
		return nil
	}
	if netns != nil {
		if p.netns, err = netns.Dup(); err != nil {
			return fmt.Errorf("pod %q: %w", info.UID, err)
		}
	}
	if old != nil {
		p.restarted = old.restarted
		old.release()
	}
	s.pods[info.UID] = p
	s.broadcast()
	return nil
}

// Delete declares that a pod should have no proxy, and releases its namespace.
// Before Complete, ztunnel leaves the proxy running until then.
func (s *Server) Delete(uid string) {
	s.edit(uid, func(p *pod) {
		p.release()
		delete(s.pods, uid)
	})
}

// Resend adds a pod again. A ztunnel that has forgotten it starts a proxy, and
// one that has not does nothing, so this is always harmless.
func (s *Server) Resend(uid string) {
	s.edit(uid, func(p *pod) { p.changed = s.version })
}

// Restart deletes a pod's proxy and adds it again, which cuts its connections. It
// restores a proxy that ztunnel still lists but that does not listen. The protocol
// allows that only after Complete; until then the pod counts as not served.
func (s *Server) Restart(uid string) {
	s.edit(uid, func(p *pod) { p.changed, p.restarted = s.version, s.version })
}

func (s *Server) edit(uid string, f func(*pod)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.pods[uid]; p != nil {
		s.version++
		f(p)
		s.broadcast()
	}
}

// Complete declares that every pod which should have a proxy has been Set. From
// then on each ztunnel is told so, stops all other proxies and becomes ready.
// Pods are added before Complete too.
func (s *Server) Complete() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.complete = true
	s.broadcast()
}

// A Status is what the connected ztunnels have answered for a pod.
type Status struct {
	// Acked counts those that have a proxy in the pod's current namespace. The
	// pod is served if there is one.
	Acked int
	// Refused counts those that answered with an error. They are asked again.
	Refused int
	// Err is nil if every ztunnel has acknowledged the pod. Otherwise it is a
	// refusal, or one of this package's errors.
	Err error
}

// Status returns a pod's status.
func (s *Server) Status(uid string) Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status, _ := s.status(uid)
	return status
}

// status also reports whether it is final, so that there is no ACK to wait for.
func (s *Server) status(uid string) (status Status, final bool) {
	p := s.pods[uid]
	switch {
	case s.closed:
		return Status{Err: ErrClosed}, true
	case p == nil:
		return Status{Err: ErrUnknownPod}, true
	case p.netns == nil:
		return Status{Err: ErrNoNetns}, true
	}
	connected := 0
	for c := range s.conns {
		if !c.gotHello {
			continue
		}
		connected++
		switch r := c.sent[uid]; {
		case r.netns != p.id || r.outdated(p):
			status.Err = cmp.Or(status.Err, ErrNoAnswer)
		case r.refusal != nil:
			status.Refused++
			status.Err = r.refusal
		default:
			status.Acked++
		}
	}
	if connected == 0 {
		return Status{Err: ErrNoZtunnel}, false
	}
	return status, status.Acked > 0 || status.Refused == connected
}

// Wait waits until a ztunnel serves the pod, all have refused it, or ctx ends. It
// returns at once for a pod that is unknown or only kept.
func (s *Server) Wait(ctx context.Context, uid string) {
	s.await(ctx, func() bool {
		_, final := s.status(uid)
		return final
	})
}

// await calls done, under s.mu, after each change until it is true or ctx ends.
func (s *Server) await(ctx context.Context, done func() bool) {
	for {
		s.mu.Lock()
		over, changed := done(), s.changed
		s.mu.Unlock()
		if over {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// Ztunnels counts those that are connected.
func (s *Server) Ztunnels() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ztunnels()
}

func (s *Server) ztunnels() (connected int) {
	for c := range s.conns {
		if c.gotHello {
			connected++
		}
	}
	return connected
}

// Changed returns a channel that is closed when Status or Ztunnels may next give
// another answer. Take it before reading them, and take a new one each time.
func (s *Server) Changed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed
}

// Flush waits until every connected ztunnel has been sent the deletions so far, or ctx ends.
func (s *Server) Flush(ctx context.Context) {
	s.await(ctx, func() bool {
		unsent := false
		for c := range s.conns {
			unsent = unsent || c.busy
			for uid := range c.sent {
				unsent = unsent || s.pods[uid] == nil
			}
		}
		return !unsent
	})
}
