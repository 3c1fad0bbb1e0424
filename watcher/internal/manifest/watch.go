package manifest

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
)

// A watcher collects file system events between scans. They bring a scan forward
// and tell a write from a rename; what changed is found by the scan.
type watcher struct {
	// notify is nil if the system gives no events.
	notify *fsnotify.Watcher
	// events has what happened to each path since the last scan.
	events   map[string]fsnotify.Op
	log      *slog.Logger
	warnOnce sync.Once
}

func newWatcher(log *slog.Logger) *watcher {
	w := &watcher{events: map[string]fsnotify.Op{}, log: log}
	var err error
	w.notify, err = fsnotify.NewWatcher()
	w.warn(err)
	return w
}

func (w *watcher) close() {
	if w.notify != nil {
		_ = w.notify.Close()
	}
}

func (w *watcher) warn(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		w.warnOnce.Do(func() {
			w.log.Warn("file events may be missed, so a change to the manifests can take a second longer", "error", err)
		})
	}
}

// watch watches these folders and no others.
func (w *watcher) watch(folders map[string]bool) {
	if w.notify == nil {
		return
	}
	for _, folder := range w.notify.WatchList() {
		if !folders[folder] {
			_ = w.notify.Remove(folder) // fails if the folder is gone, and its watch with it
		}
	}
	for folder := range folders {
		w.warn(w.notify.Add(folder))
	}
}

// wait collects events for at least the shortest time, and then until there is an
// event or a wake-up, or the longest time has passed.
func (w *watcher) wait(ctx context.Context, wake <-chan struct{}, shortest, longest time.Duration) {
	notify := w.notify
	if notify == nil {
		notify = &fsnotify.Watcher{} // whose channels never receive
	}
	earliest := time.Now().Add(shortest)
	timer := time.NewTimer(max(shortest, longest))
	for {
		select {
		case event := <-notify.Events:
			if w.record(event); event.Op == fsnotify.Write && !isManifest(event.Name) {
				continue // such as a log beside the manifests
			}
		case err := <-notify.Errors:
			w.warn(err)
		case <-wake:
		case <-timer.C:
			return
		case <-ctx.Done():
			return
		}
		if longest > 0 {
			longest = 0
			timer.Reset(time.Until(earliest))
		}
	}
}

func (w *watcher) record(event fsnotify.Event) {
	before := w.events[event.Name]
	if event.Has(fsnotify.Create) {
		before &^= fsnotify.Write // that was another file
	}
	w.events[event.Name] = before | event.Op
}
