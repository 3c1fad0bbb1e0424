package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/install"
	"github.com/ambit-mesh/ambit/agent/internal/state"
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
//
// Node, Socket and the CNI folders may be empty: the agent has recorded its own.
func Cleanup(ctx context.Context, c Config, handBack bool) error {
	in, _ := state.Store{Dir: c.StateDir}.Install() // cleanUp reports one that cannot be read
	host, _ := os.Hostname()
	c.Node = cmp.Or(c.Node, in.Node, strings.ToLower(host))
	c.Socket = cmp.Or(c.Socket, in.Socket, DefaultSocket)
	a, err := newAgent(c)
	if err != nil {
		return err
	}
	defer a.kube.Close()
	return a.cleanUpAlone(ctx, handBack, func() {
		fetch, cancel := context.WithTimeout(ctx, fetchTimeout)
		defer cancel()
		if resources, err := client.Fetch(fetch, a.Server); err != nil {
			a.Log.Info("the server is unreachable, so only the pods that the agent recorded are cleaned up", "error", err)
		} else {
			a.setEnrollments(resources)
		}
	})
}

// cleanUpAlone fails if an agent is running. listPods, if set, adds to the recorded pods.
func (a *agent) cleanUpAlone(ctx context.Context, handBack bool, listPods func()) error {
	lock, err := a.store.Lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := a.openPods(); err != nil {
		return err
	}
	defer a.pods.Close()
	if listPods != nil {
		listPods()
	}
	return a.cleanUp(ctx, handBack)
}

// cleanUpIfRemoved is the last thing that a running agent does.
func (a *agent) cleanUpIfRemoved(ctx context.Context) error {
	if a.DaemonSetName == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	left, err := a.kube.DaemonSetLeft(ctx, a.DaemonSetNamespace, a.DaemonSetName)
	switch {
	case err != nil:
		a.Log.Warn("cannot tell whether another agent will follow, so everything stays in place", "error", err)
		return nil
	case left:
		err = a.cleanUp(ctx, false)
		a.zds.Flush(ctx)
		return err
	case a.PluginAccount != "":
		if _, err := a.renewAccess(ctx); err != nil {
			a.Log.Warn("cannot renew the node's token", "error", err)
		}
	}
	return nil
}

// cleanUp removes the plugin first: with no agent it would block every new pod.
func (a *agent) cleanUp(ctx context.Context, handBack bool) error {
	in, err := a.store.Install()
	if err != nil {
		a.Log.Warn("ignoring the record of what is installed", "error", err)
	}
	found, findErr := a.findPlugin(&in)
	errs := []error{findErr, a.store.RemoveAccess()}
	if found || in.Version != 0 {
		in.Node, in.Socket, in.Removed = a.Node, cmp.Or(in.Socket, a.Socket), true
		if err := a.store.SaveInstall(in); err != nil {
			a.Log.Warn("cannot record the cleanup", "error", err)
		}
	}
	for _, dir := range in.ConfDirs {
		errs = append(errs, install.Leave(a.ownPath(dir)))
	}
	if err = errors.Join(append(errs, a.pods.Cleanup(ctx, handBack))...); err == nil {
		err = a.removeFiles(in)
	}
	switch {
	case err != nil:
		return fmt.Errorf("the node is not wholly cleaned up:\n%w", err)
	case found:
		a.Log.Info("the node is cleaned up", "cni_conf_dirs", in.ConfDirs)
	default:
		a.Log.Info("the plugin was in no CNI configuration, and all else is cleaned up", "cni_conf_dirs", in.ConfDirs)
	}
	return nil
}

// findPlugin adds to the recorded folders those of the flags and, if it must, those of
// the platforms. It reports whether any names the plugin, and fails unless it is sure to
// have seen every folder that could.
func (a *agent) findPlugin(in *state.Install) (found bool, err error) {
	// A pod's agent sees only the folders that are mounted for it.
	_, seesHost := a.hostPath(a.StateDir)
	sure := len(in.ConfDirs) > 0
	for _, dir := range in.ConfDirs {
		if !seesHost && !exists(a.ownPath(dir)) {
			err = fmt.Errorf(`an earlier agent put the plugin in %s, which this one cannot see: run "ambit uninstall"`, dir)
		}
		_, joined := install.Inspect(a.ownPath(dir))
		found = found || joined
	}
	// look adds a folder that is in use, and reports whether it is.
	look := func(confDir string, binDirs ...string) bool {
		configured, joined := install.Inspect(confDir)
		if found = found || joined; configured || joined {
			in.ConfDirs = a.withLast(in.ConfDirs, confDir)
			for _, dir := range binDirs {
				if exists(dir) {
					in.BinDirs = a.withLast(in.BinDirs, dir)
				}
			}
		}
		return configured
	}
	if a.CNIConfDir != "" {
		sure = look(a.CNIConfDir, a.CNIBinDir) || sure
	}
	if found || sure && in.Version != 0 {
		return found, err
	}
	usual := slices.Sorted(maps.Keys(install.Platforms))
	for _, dir := range usual {
		var binDirs []string
		for _, binDir := range install.Platforms[dir] {
			binDirs = append(binDirs, filepath.Join(a.HostRoot, binDir))
		}
		// With no flag, a folder without the plugin may only be the wrong one.
		sure = look(filepath.Join(a.HostRoot, dir), binDirs...) && a.CNIConfDir != "" || sure
	}
	if found || sure {
		return found, nil
	}
	return false, fmt.Errorf("%s records no CNI folder, and the plugin is in none of %s beneath %s: "+
		"if it is on the node, give the agent's --state-dir, or its --cni-conf-dir and --cni-bin-dir", a.StateDir, strings.Join(usual, ", "), a.HostRoot)
}

// removeFiles is for a node where nothing else of ambit is left. The record stays for as
// long as the plugin's program does, and tells it to pass every call.
func (a *agent) removeFiles(in state.Install) error {
	// A pod's agent cannot see a folder that only an earlier one had.
	if _, seesHost := a.hostPath(a.StateDir); !seesHost {
		if i := slices.IndexFunc(in.BinDirs, func(dir string) bool { return !exists(a.ownPath(dir)) }); i >= 0 {
			a.Log.Warn(`ambit's programs stay, doing nothing, because some are in a folder that this agent cannot see: run "ambit uninstall"`, "dir", in.BinDirs[i])
			return nil
		}
	}
	var errs []error
	var pluginStays bool
	for _, dir := range in.BinDirs {
		kept, err := install.RemovePlugin(a.ownPath(dir), a.Proc)
		errs, pluginStays = append(errs, err), pluginStays || kept
	}
	programs := []string{a.store.AgentLink()}
	for _, program := range in.Agents {
		programs = append(programs, a.ownPath(program))
	}
	for _, path := range programs {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if pluginStays {
		a.Log.Info("the program ambit-cni stays, doing nothing, because the runtime may call it to tear down the pods that started with it")
	} else if err := a.store.RemoveInstall(); err != nil {
		return err
	}
	if info, err := os.Lstat(a.Socket); err == nil && info.Mode().Type() == fs.ModeSocket {
		_ = os.Remove(a.Socket) // an agent that was killed left it, and it does no harm
	}
	for _, dir := range []string{filepath.Join(a.StateDir, "pods"), a.StateDir, filepath.Dir(a.Socket)} {
		_ = os.Remove(dir) // it stays if it is a mount, or is not empty
	}
	return nil
}
