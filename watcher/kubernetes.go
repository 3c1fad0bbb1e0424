package watcher

import (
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
	return &Watcher{source: source, store: facts, opts: opts}, nil
}
