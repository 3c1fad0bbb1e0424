// Package agent is the node agent. It captures the traffic of its node's pods as
// their Enrollments say, hands ambient pods to ztunnel, answers the CNI plugin,
// and keeps that plugin installed.
//
// It must run as root in the node's network namespace. Stopping it changes nothing
// on the node, so traffic goes on through a restart.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/agent/internal/cni"
	"github.com/ambit-mesh/ambit/agent/internal/install"
	"github.com/ambit-mesh/ambit/agent/internal/kube"
	"github.com/ambit-mesh/ambit/agent/internal/reconcile"
	"github.com/ambit-mesh/ambit/agent/internal/rootsock"
	"github.com/ambit-mesh/ambit/agent/internal/state"
	"github.com/ambit-mesh/ambit/agent/internal/zds"
	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	// pollPeriods is how many periods pass between two reads of the node's taints, or of the mesh ConfigMap.
	pollPeriods = 12
	zdsTimeout  = 5 * time.Second
)

// DefaultSocket is where the plugin looks for the agent, unless it is told otherwise.
const DefaultSocket = cni.DefaultSocket

// A Config has no defaults. Its fields are those of the flags of "ambit agent", which checks them.
type Config struct {
	Node string
	// Server says how to reach the ambit server. The agent chooses the subscription.
	Server client.Config
	Kube   *rest.Config
	// Enrollment and Reader must be the server's, so that both decide alike.
	Enrollment enroll.Config
	Reader     fact.Reader

	Socket, ZDSSocket, StateDir, Proc, HostRoot string
	// The plugin is installed only if CNIConfDir is set.
	CNIConfDir, CNIBinDir, CNIBinary string
	CNIOwnFile                       bool
	// CNINetwork, if set, names a network for Multus, and the plugin joins no chain.
	CNINetwork string

	Resync time.Duration
	// Repair is "in-place", "label", "delete" or "off".
	Repair string
	// If these name a DaemonSet that is gone or selects other nodes when the agent stops, it cleans up.
	DaemonSetNamespace, DaemonSetName string
	// PluginAccount, if set, is the service account in that namespace for which the node keeps a token.
	PluginAccount string
	// An empty address is not served.
	HTTPAddr, HealthAddr string
	Log                  *slog.Logger
}

type agent struct {
	Config
	store  state.Store
	kube   *kube.Client
	server *client.Client
	// installer is nil if it is off.
	installer *install.Installer
	zds       *zds.Server
	pods      *reconcile.Reconciler
}

// newAgent touches nothing.
func newAgent(c Config) (a *agent, err error) {
	c.Server.Node, c.Server.Name, c.Server.Types = c.Node, "ambit-agent", []client.Type{client.Enrollment}
	c.Server.ServesNode = true
	a = &agent{Config: c, store: state.Store{Dir: c.StateDir, Socket: c.Socket}}
	if a.kube, err = kube.New(c.Kube, c.Node, c.Enrollment, c.Reader, a.store, c.Log); err != nil {
		return nil, err
	}
	if c.CNIConfDir != "" {
		a.installer = install.New(install.Options{
			Binary: c.CNIBinary, BinDir: c.CNIBinDir, ConfDir: c.CNIConfDir, OwnFile: c.CNIOwnFile, Network: c.CNINetwork,
			Socket: c.Socket, StateDir: c.StateDir, ExcludeNamespaces: c.Enrollment.ExcludeNamespaces, Log: c.Log,
			BeforeJoin: func() {
				a.record(func(in *state.Install) { in.ConfDirs = a.withLast(in.ConfDirs, a.CNIConfDir) })
			},
		})
	}
	return a, nil
}

func (a *agent) openPods() error {
	kernel, probes, err := openKernel(a.Config)
	if err != nil {
		return err
	}
	a.pods = reconcile.New(reconcile.Options{
		Node: a.Node, Resync: a.Resync, Repair: reconcile.Repair(a.Repair), ExcludeNamespaces: a.Enrollment.ExcludeNamespaces,
		Kernel: kernel, Probes: probes, ZDS: a.zds, API: a.kube, Store: a.store, Log: a.Log,
	})
	return nil
}

// Run runs the agent until ctx ends. It first waits for any other agent that uses
// the same state folder to exit.
func Run(ctx context.Context, c Config) error {
	a, err := newAgent(c)
	if err != nil {
		return err
	}
	defer a.kube.Close()
	if a.server, err = client.New(a.Server); err != nil {
		return err
	}
	lock, err := a.awaitLock(ctx)
	if lock == nil {
		return err
	}
	defer lock.Close()
	if a.zds, err = zds.Listen(c.ZDSSocket, zdsTimeout, c.Log); err != nil {
		return err
	}
	defer a.zds.Close()
	if err := a.openPods(); err != nil {
		return err
	}
	defer a.pods.Close()
	stopHTTP, err := a.serveHTTP()
	if err != nil {
		return err
	}
	defer stopHTTP()
	if err := a.work(ctx); err != nil {
		return err
	}
	return a.cleanUpIfRemoved(context.WithoutCancel(ctx))
}

// awaitLock returns no file and no error if ctx ends first.
func (a *agent) awaitLock(ctx context.Context) (*os.File, error) {
	for first := true; ; first = false {
		lock, err := a.store.Lock()
		if !errors.Is(err, state.ErrLocked) {
			return lock, err
		}
		if first {
			a.Log.Info("waiting for the node's other agent to exit", "state_dir", a.StateDir)
		}
		if !pause.For(ctx, 50*time.Millisecond) {
			return nil, nil
		}
	}
}

func (a *agent) work(ctx context.Context) (failure error) {
	socket, err := rootsock.Listen("unix", a.Socket)
	if err != nil {
		return fmt.Errorf("listen for the CNI plugin: %w", err)
	}
	a.record(func(*state.Install) {})
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var parts sync.WaitGroup
	parts.Go(func() { cni.Serve(ctx, socket, a.Log, a.pods.Handle) })
	parts.Go(func() { a.pods.Run(ctx) })
	parts.Go(func() { a.follow(ctx) })
	parts.Go(func() { a.keepSockets(ctx, socket) })
	parts.Go(func() { a.untaint(ctx) })
	parts.Go(func() {
		for wait := time.Duration(0); pause.For(ctx, wait); wait = pollPeriods * a.Resync {
			a.kube.Mesh.Refresh(ctx)
		}
	})
	if a.installer != nil {
		parts.Go(func() {
			a.beginInstall()
			if failure = a.installer.Run(ctx); failure != nil {
				stop()
			}
		})
	}
	if a.PluginAccount != "" {
		parts.Go(func() { a.keepAccess(ctx) })
	} else if err := a.store.RemoveAccess(); err != nil {
		a.Log.Warn("cannot remove the token that an earlier agent left on the node", "error", err)
	}
	a.Log.Info("the agent has started", "node", a.Node, "socket", a.Socket)
	parts.Wait()
	return failure
}

func (a *agent) setEnrollments(resources []client.Resource) {
	all := make([]*ambitv1.Enrollment, len(resources))
	for i, r := range resources {
		if all[i] = r.Enrollment; enroll.Undiscovered(r.Enrollment) {
			a.kube.Mesh.Require() // the server has discoverySelectors, so the mesh has a ConfigMap
		}
	}
	a.pods.SetEnrollments(all)
}

func (a *agent) follow(ctx context.Context) {
	synced, lastError := false, ""
	_ = a.server.Run(ctx, client.Handler{ // it ends only with ctx
		OnSync: func() {
			synced, lastError = true, ""
			a.Log.Info("following the server", "server", a.Server.Server)
			a.setEnrollments(a.server.Resources(client.Enrollment))
		},
		OnUpdate: func(u client.Update) {
			if u.Rejected != nil {
				a.Log.Warn("cannot read some Enrollments", "error", u.Rejected)
			}
			if synced {
				a.setEnrollments(a.server.Resources(client.Enrollment))
			}
		},
		OnDisconnect: func(err error) {
			synced = false
			a.pods.Disconnected()
			if err.Error() != lastError {
				lastError = err.Error()
				a.Log.Warn("the server is unreachable, so every pod stays as it is", "error", err)
			}
		},
	})
}

func (a *agent) keepSockets(ctx context.Context, socket *rootsock.Listener) {
	for warned := false; pause.For(ctx, a.Resync); {
		err := errors.Join(socket.EnsureListening(), a.zds.EnsureListening())
		if err != nil && !warned {
			a.Log.Warn("one of the agent's sockets is not in place", "error", err)
		}
		warned = err != nil
	}
}

func (a *agent) ready() error {
	if err := a.pods.Ready(); err != nil || a.installer == nil {
		return err
	}
	return a.installer.Ready()
}

// untaint keeps polling, because whatever provisions the node may add the taint late.
// With the plugin in the chain it does not wait for the server: the way to that may need
// pods that the taint holds back, such as the cluster's DNS.
func (a *agent) untaint(ctx context.Context) {
	ready := a.ready
	if a.installer != nil {
		ready = a.installer.Ready
	}
	for wait := time.Duration(0); pause.For(ctx, wait); {
		if wait = 100 * time.Millisecond; ready() != nil {
			continue
		}
		wait = pollPeriods * a.Resync
		if removed, err := a.kube.Untaint(ctx); err != nil && ctx.Err() == nil {
			a.Log.Warn("cannot remove the node's startup taint", "error", err)
			wait = a.Resync
		} else if err == nil && removed {
			a.Log.Info("removed the node's startup taint")
		}
	}
}
