package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ambit-mesh/ambit/client"
)

const (
	// cleanupTimeout fits within a pod's default grace period of 30 s.
	cleanupTimeout = 20 * time.Second
	fetchTimeout   = 3 * time.Second
)

// Cleanup takes ambit off a node whose agent has stopped: the plugin, the host's
// rules, and the rules and annotations of ambient pods. A pod that has istio-cni's
// rules loses only ambit's. With handBack any other ambient pod stays captured, and
// the error names it. It can be repeated.
func Cleanup(ctx context.Context, c Config, handBack bool) error {
	a, err := newAgent(c)
	if err != nil {
		return err
	}
	defer a.kube.Close()
	lock, err := a.store.Lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := a.openPods(); err != nil {
		return err
	}
	defer a.pods.Close()
	fetch, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	if resources, err := client.Fetch(fetch, a.Server); err != nil {
		a.Log.Warn("the server is unreachable, so only the pods that the agent recorded are cleaned up", "error", err)
	} else {
		a.setEnrollments(resources)
	}
	return a.cleanUp(ctx, handBack)
}

func (a *agent) cleanUpIfRemoved(ctx context.Context) error {
	if a.DaemonSetName == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	left, err := a.kube.DaemonSetLeft(ctx, a.DaemonSetNamespace, a.DaemonSetName)
	if err != nil {
		a.Log.Warn("cannot tell whether another agent will follow, so everything stays in place", "error", err)
	}
	if !left {
		return nil
	}
	err = a.cleanUp(ctx, false)
	a.zds.Flush(ctx)
	return err
}

// cleanUp removes the plugin first: with no agent it would block every new pod.
func (a *agent) cleanUp(ctx context.Context, handBack bool) error {
	var err error
	if a.installer != nil {
		err = a.installer.Uninstall()
	}
	if err = errors.Join(err, a.pods.Cleanup(ctx, handBack)); err != nil {
		return fmt.Errorf("the node is not wholly cleaned up:\n%w", err)
	}
	a.Log.Info("the node is cleaned up")
	return nil
}
