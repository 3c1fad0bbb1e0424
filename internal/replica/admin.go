package replica

import (
	"github.com/ambit-mesh/ambit/internal/replica/admin"
	"github.com/ambit-mesh/ambit/pushgen"
)

func (r *Replica) newAdmin(config Config) *admin.Service {
	return admin.New(admin.Parts{
		Watcher: r.Watcher, Cache: r.Cache, Server: r.Server, Pushgen: config.Pushgen, History: &r.history, Findings: r.Findings,
		View: func(look func(*pushgen.Generator)) {
			r.mu.Lock()
			defer r.mu.Unlock()
			look(r.gen)
		},
	})
}
