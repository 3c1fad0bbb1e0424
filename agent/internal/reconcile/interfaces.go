package reconcile

import (
	"context"
	"net/netip"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/capture"
	"github.com/ambit-mesh/ambit/agent/internal/state"
	"github.com/ambit-mesh/ambit/agent/internal/zds"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// A Kernel opens network namespaces, which the caller closes.
type Kernel interface {
	BootID() string
	// Host is the node's own namespace, which [Reconciler.Close] closes.
	Host() Netns
	// Open takes the path that the container runtime gave.
	Open(path string) (Netns, error)
	// Find looks among the pod's processes, in a list of them that is no older than since.
	Find(uid string, ips []netip.Addr, since time.Time) (Netns, error)
}

// A Netns is a handle on a network namespace. See [capture.Netns].
type Netns interface {
	zds.Netns
	Close() error
	Addrs() ([]netip.Addr, error)
	Cookie() (uint64, error)
	Listening(ports ...uint16) (bool, error)
	Apply(*ambitv1.Enrollment) error
	Check(*ambitv1.Enrollment) (drift string, err error)
	Applied() (bool, error)
	Drain() (capture.Use, error)
	Remove() error
	FindIstio() (capture.Istio, error)
	RemoveIstio() (left capture.Istio, err error)
}

// Probes are the host's rules for kubelet's health probes. See [capture.Probes].
type Probes interface {
	Set(uid string, ips []netip.Addr) error
	Sync(pods map[string][]netip.Addr) (changed bool, err error)
	Remove() error
}

// ZDS tells ztunnel which pods should have a proxy. See [zds.Server].
type ZDS interface {
	Set(zds.Pod, zds.Netns) error
	Delete(uid string)
	Resend(uid string)
	Restart(uid string)
	Complete()
	Status(uid string) zds.Status
	Wait(ctx context.Context, uid string)
	Ztunnels() int
	Changed() <-chan struct{}
}

// An APIServer is Kubernetes'. See [kube.Client].
type APIServer interface {
	Decide(ctx context.Context, namespace, name, uid string) (*ambitv1.Enrollment, error)
	Annotate(ctx context.Context, pod *ambitv1.Enrollment, value string) error
	MayUnannotate(ctx context.Context, pod *ambitv1.Enrollment) error
	LabelUninitialized(ctx context.Context, pod *ambitv1.Enrollment) error
	Delete(ctx context.Context, pod *ambitv1.Enrollment) error
	Warn(ctx context.Context, pod *ambitv1.Enrollment, reason, message string) error
}

// A Store keeps records for the next agent. See [state.Store].
type Store interface {
	Recorded() (uids []string, err error)
	Pod(uid string) (*state.Pod, error)
	SavePod(state.Pod) error
	RemovePod(uid string) error
	Outside() ([]state.Name, error)
	SaveOutside([]state.Name) error
	RemoveShared() error
}
