package watcher

import (
	"errors"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/watcher/internal/kube"
)

// NewKubernetes returns a Watcher of a cluster. It makes no request before Run,
// and Run outlasts any trouble with the API server, which Status reports.
func NewKubernetes(cfg *rest.Config, opts Options) (*Watcher, error) {
	opts = opts.withDefaults()
	facts := opts.newStore()
	source, err := kube.New(cfg, facts, kube.Options{Reader: opts.Reader, StaleAfter: opts.StaleAfter, Log: opts.Log})
	if err != nil {
		return nil, err
	}
	w := &Watcher{source: source, store: facts, opts: opts}
	if opts.Reader.Multicluster {
		w.remotes = newRemotes(facts, opts)
		source.WatchSecrets(w.remotes.secrets)
	}
	return w, nil
}

// A StatusSink is told of each version of the objects of fact.StatusKinds, before a batch has it.
type StatusSink = kube.StatusSink

// WatchStatuses must be called before Run.
func (w *Watcher) WatchStatuses(sink StatusSink) error {
	source, ok := w.source.(*kube.Source)
	if !ok {
		return errors.New("only a cluster has statuses to write")
	}
	source.WatchStatuses(sink)
	return nil
}
