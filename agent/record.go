package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/agent/internal/install"
	"github.com/ambit-mesh/ambit/agent/internal/state"
)

// hostPath returns the host's name for a path, and whether the path is beneath HostRoot.
func (c Config) hostPath(path string) (string, bool) {
	if rest, ok := strings.CutPrefix(path, strings.TrimSuffix(c.HostRoot, "/")+"/"); ok {
		return "/" + rest, true
	}
	return path, false
}

// ownPath is the reverse of hostPath.
func (c Config) ownPath(path string) string {
	if beneath := filepath.Join(c.HostRoot, path); exists(filepath.Dir(beneath)) || !exists(filepath.Dir(path)) {
		return beneath
	}
	return path
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// withLast returns the list with the host's name for path at its end, once.
func (c Config) withLast(list []string, path string) []string {
	path, _ = c.hostPath(path)
	return append(slices.DeleteFunc(list, func(p string) bool { return p == path }), path)
}

// record changes the node's record of the install. A failure stops nothing: a cleanup
// then goes by its flags, or searches.
func (a *agent) record(change func(*state.Install)) {
	in, err := a.store.Install()
	in.Node, in.Socket, in.Removed = a.Node, a.Socket, false
	change(&in)
	if err := errors.Join(err, a.store.SaveInstall(in)); err != nil {
		a.Log.Warn("the record of what is installed on the node may be incomplete", "error", err)
	}
}

// beginInstall comes before the installer runs. An agent that is run from an image puts
// itself on the node too, beside the plugin: other folders may forbid programs.
func (a *agent) beginInstall() {
	program := filepath.Join(a.CNIBinDir, "ambit-agent")
	a.record(func(in *state.Install) {
		if in.BinDirs = a.withLast(in.BinDirs, a.CNIBinDir); a.DaemonSetName != "" {
			in.Agents = a.withLast(in.Agents, program)
		}
	})
	if a.DaemonSetName == "" {
		return
	}
	if err := a.copySelf(program); err != nil {
		a.Log.Warn("cannot put ambit-agent on the node, so every new pod waits while the agent is down", "error", err)
	}
}

func (a *agent) copySelf(to string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if _, err := install.Copy(self, to); err != nil {
		return fmt.Errorf("copy it to %s: %w", to, err)
	}
	// The link is relative, so that it holds wherever the host's root is mounted.
	to, _ = a.hostPath(to)
	target, err := filepath.Rel(a.StateDir, to)
	if err != nil {
		return err
	}
	_ = os.Remove(a.store.AgentLink()) // Symlink reports one that stays
	return os.Symlink(target, a.store.AgentLink())
}
