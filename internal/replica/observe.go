package replica

import (
	"github.com/ambit-mesh/ambit/internal/replica/telemetry"
	"github.com/ambit-mesh/ambit/server"
)

// observe gives the replica its telemetry, and has the server that opts will make report to it.
func (r *Replica) observe(opts *server.Options) {
	r.telemetry = telemetry.New(r.log)
	r.telemetry.Source = telemetry.Source{
		Ready:        func() error { return r.Server.Ready() },
		Sent:         func() server.Stats { return r.Server.Stats() },
		Streams:      func() []server.Stream { return r.Server.Streams() },
		Watch:        r.Watcher.Status,
		Cache:        r.Cache.Stats,
		Findings:     r.Findings,
		Certificates: r.certificates,
	}
	also := opts.OnDelivery
	opts.OnDelivery = func(d server.Delivery) {
		if r.telemetry.Delivered(d); also != nil {
			also(d)
		}
	}
}

func (r *Replica) certificates() telemetry.Certificates {
	c := telemetry.Certificates{Serving: r.ServingExpiry()}
	if r.CA != nil {
		c.Issued, c.Refused, c.Chain, c.Root = r.CA.Issued(), r.CA.Refused(), r.CA.ChainExpiry(), r.CA.RootExpiry()
	}
	return c
}
