// Package install keeps ambit-cni in a node's CNI chain.
//
// The configuration folder belongs to the primary CNI, which may rewrite it at
// any time. The installer therefore keeps no copy of it in memory: each sync finds
// the file that a container runtime would load and corrects it if it must. Syncs
// follow file events and a period. Stopping changes nothing on the node, so
// pods that start during an upgrade still go through the plugin.
package install

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fsnotify/fsnotify"
)

// Options say what to install, and where.
type Options struct {
	Binary  string // the ambit-cni program to copy
	BinDir  string // the runtime's folder of CNI programs
	ConfDir string // the runtime's folder of CNI configuration
	OwnFile bool   // join a copy of the primary CNI's file, where that can work
	Network string // if set, join no chain, and keep a network of this name for Multus

	// These go into the plugin's entry, so paths are as the host sees them.
	Socket            string
	StateDir          string
	ExcludeNamespaces []string

	// BeforeJoin, if set, is called once, when ConfDir is found fit for the plugin.
	BeforeJoin func()
	Log        *slog.Logger
}

// Counters only grow.
type Counters struct {
	BinaryCopies, ConfigWrites atomic.Int64
	Fights                     atomic.Int64 // writes put off because another program keeps undoing them
	Errors                     atomic.Int64 // syncs that failed, other than by having to wait
}

// timing holds the installer's periods, which tests shorten.
type timing struct {
	period       time.Duration // between syncs when no event comes
	debounce     time.Duration // from an event to its sync, so that a burst costs one
	abandoned    time.Duration // a file that has been unusable for this long is not being written
	replaced     time.Duration // a folder that has had no file for this long is not having it replaced
	backoffReset time.Duration // this long with no write resets the backoff
	minBackoff   time.Duration
	maxBackoff   time.Duration
}

// writesBeforeBackoff is how many writes in a row are made at once. A primary CNI that
// is starting may well rewrite its file a few times.
const writesBeforeBackoff = 5

var (
	errWaiting  = errors.New("waiting for the primary CNI")
	errNoConfig = errors.New("holds no network configuration")
	errFight    = errors.New("another program keeps undoing the " + pluginType + " entry")
)

// An Installer is safe for concurrent use. Run must be called at most once.
type Installer struct {
	Counters Counters

	opts   Options
	timing timing

	notReady  atomic.Pointer[error]
	inOwnFile atomic.Bool

	// Only Run uses the rest.
	announced    bool        // BeforeJoin has been called
	binary       os.FileInfo // the installed program, when it was last found right
	lastWrite    time.Time
	recentWrites int       // writes since the backoff was reset
	backingOff   bool      // the next write is being put off, and that has been counted
	copyPath     string    // the agent's own file, if the last sync left one
	copied       []byte    // the primary CNI's file, as it was last copied
	removals     int       // how often another program has taken that file away
	whyInPlace   string    // the last reason logged for having no such file
	emptySince   time.Time // since when the primary CNI has had no file
}

// New returns an installer that has touched nothing yet.
func New(opts Options) *Installer {
	in := &Installer{opts: opts, timing: timing{
		period:       5 * time.Second,
		debounce:     10 * time.Millisecond,
		abandoned:    30 * time.Second,
		replaced:     5 * time.Second,
		backoffReset: time.Minute,
		minBackoff:   time.Second,
		maxBackoff:   30 * time.Second,
	}}
	err := errors.New(pluginType + " is not installed yet")
	in.notReady.Store(&err)
	return in
}

// Ready returns nil if the last sync left the plugin in the effective chain,
// and otherwise the reason.
func (in *Installer) Ready() error { return *in.notReady.Load() }

// InOwnFile reports whether the last sync left the plugin in a file of the agent's own.
func (in *Installer) InOwnFile() bool { return in.inOwnFile.Load() }

// Run installs the plugin and keeps it installed until ctx ends, then returns
// nil and leaves it in place. It fails only if the program to install is missing;
// other trouble is retried, and shows in Ready.
func (in *Installer) Run(ctx context.Context) error {
	if _, err := os.Stat(in.opts.Binary); err != nil {
		return fmt.Errorf("find the %s program to install: %w", pluginType, err)
	}
	var events <-chan fsnotify.Event
	var overflows <-chan error
	watcher, err := fsnotify.NewWatcher()
	if err != nil { // nodes do run out of inotify instances
		in.opts.Log.Warn("cannot watch the CNI folders; checking them on a period", "period", in.timing.period, "error", err)
	} else {
		defer watcher.Close()
		events, overflows = watcher.Events, watcher.Errors
	}

	next := time.NewTimer(0)
	defer next.Stop()
	soon := true // the timer is already about to fire
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-next.C:
			if watcher != nil {
				// Either folder may be new. While one is missing the period covers it.
				_ = watcher.Add(in.opts.ConfDir)
				_ = watcher.Add(in.opts.BinDir)
			}
			next.Reset(in.sync())
			soon = false
			continue
		case <-events:
		case err := <-overflows:
			in.opts.Log.Debug("missed some events in the CNI folders", "error", err)
		}
		if !soon {
			next.Reset(in.timing.debounce)
			soon = true
		}
	}
}

// sync corrects what is wrong, and returns the longest to wait for the next one.
func (in *Installer) sync() time.Duration {
	// A chain that names a missing program fails every pod on the node.
	err := in.copyBinary()
	if err == nil && in.opts.Network != "" {
		err = in.offerNetwork()
	} else if err == nil {
		err = in.joinChain()
	}
	in.inOwnFile.Store(in.copyPath != "")
	if errors.Is(err, errChanged) {
		err = fmt.Errorf("%w: %w", errWaiting, err)
	}
	level, wait := slog.LevelError, in.timing.period
	switch {
	case err == nil:
	case errors.Is(err, errWaiting):
		level = slog.LevelInfo
	case errors.Is(err, errFight):
		wait = min(wait, in.backoffLeft())
	default:
		in.Counters.Errors.Add(1)
	}
	if before := *in.notReady.Swap(&err); err != nil && (before == nil || before.Error() != err.Error()) {
		in.opts.Log.Log(context.Background(), level, "the plugin is not in the CNI chain", "reason", err)
	}
	return wait
}

func (in *Installer) joinChain() error {
	removeLeftovers(in.opts.ConfDir)
	in.noteRemoval()
	conf, err := effective(in.opts.ConfDir, in.timing.abandoned)
	if errors.Is(err, errNoConfig) {
		// A primary CNI that takes its file away wants no pod to start, but it may only
		// be replacing the file, and the new one would be loaded before it is copied.
		if in.emptySince = cmp.Or(in.emptySince, time.Now()); time.Since(in.emptySince) < in.timing.replaced {
			return err
		}
		return cmp.Or(in.dropCopy(), err)
	} else if err != nil {
		return err
	}
	in.emptySince = time.Time{}
	if err := in.checkBinDir(conf); err != nil {
		return err
	}
	in.announce()
	entry := newEntry(in.opts)
	appended, err := conf.appended()
	if err != nil {
		return err
	}
	if why := in.whyNoCopy(conf); why != "" {
		return in.joinInPlace(conf, appended, entry, why)
	}
	if err := in.joinCopy(conf, slices.Concat(conf.others(), []plugin{entry}, appended)); err != nil || in.removals == 0 {
		return err
	}
	// The copy may be taken away again.
	return in.addEntry(conf, nil, entry)
}

func (in *Installer) announce() {
	if !in.announced && in.opts.BeforeJoin != nil {
		in.opts.BeforeJoin()
	}
	in.announced = true
}

func (in *Installer) joinInPlace(conf *config, appended []plugin, entry plugin, why string) error {
	if err := in.addEntry(conf, appended, entry); err != nil {
		return err
	}
	if err := in.dropCopy(); err != nil {
		return err
	}
	if in.whyInPlace != why {
		in.whyInPlace = why
		in.opts.Log.Warn("the plugin is in the primary CNI's own file, so a rewrite drops it until the agent puts it back", "file", conf.listPath(), "reason", why)
	}
	if bytes.Contains(conf.data, []byte(ownFile)) {
		return fmt.Errorf("%s refers to %s, which is gone; restart the program that wrote it, such as Multus", conf.path, ownFile)
	}
	return nil
}

// addEntry ends the chain of the primary CNI's file with these entries.
func (in *Installer) addEntry(conf *config, appended []plugin, entry plugin) error {
	if conf.holds(entry) && len(appended) == 0 {
		return nil
	}
	return in.write(conf.listPath(), func() error { return conf.save(slices.Concat(conf.others(), appended, []plugin{entry})) })
}

func (in *Installer) dropCopy() error {
	in.copyPath = ""
	return removeOwn(in.opts.ConfDir, "")
}

// write calls save, unless another program has been undoing such writes.
func (in *Installer) write(path string, save func() error) error {
	if in.backoffLeft() > 0 {
		if !in.backingOff {
			in.backingOff = true
			in.Counters.Fights.Add(1)
		}
		return fmt.Errorf("%w in %s, so it is put back less and less often; let the primary CNI accept chained plugins "+
			"(Cilium: cni.exclusive=false), and run one agent on each node", errFight, path)
	}
	if err := save(); err != nil {
		return fmt.Errorf("add %s to %s: %w", pluginType, path, err)
	}
	if time.Since(in.lastWrite) > in.timing.backoffReset {
		in.recentWrites = 0
	}
	in.recentWrites++
	in.lastWrite, in.backingOff = time.Now(), false
	in.Counters.ConfigWrites.Add(1)
	in.opts.Log.Info("joined the CNI chain", "file", path)
	return nil
}

// backoffLeft returns how much longer the next write must wait.
func (in *Installer) backoffLeft() time.Duration {
	if in.recentWrites < writesBeforeBackoff {
		return 0
	}
	backoff := min(in.timing.minBackoff<<min(in.recentWrites-writesBeforeBackoff, 16), in.timing.maxBackoff)
	return max(0, backoff-time.Since(in.lastWrite))
}
