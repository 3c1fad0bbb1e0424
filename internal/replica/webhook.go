package replica

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ambit-mesh/ambit/internal/base/httpserver"
	"github.com/ambit-mesh/ambit/internal/replica/ca"
	"github.com/ambit-mesh/ambit/internal/replica/webhook"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// WebhookConfig describes the port for the API server's admission reviews.
type WebhookConfig struct {
	// Addr turns the port on. It has the certificate of the TLS port, which must be on too.
	Addr string
	// Name is that of the webhook configurations whose caBundle a CA with controllers keeps.
	Name string
	// GuardImage has the program ambit-guard. Without it no pod is changed.
	GuardImage string
}

// setUpWebhook comes after connect.
func (r *Replica) setUpWebhook(config Config) {
	if config.Webhook.Addr == "" {
		return
	}
	r.Webhook = webhook.New(webhook.Parts{
		Watcher: r.Watcher, Pushgen: config.Pushgen, GuardImage: config.Webhook.GuardImage,
		Ready: func() bool {
			select {
			case <-r.synced:
				return r.Watcher.Status().Unready == nil
			default:
				return false
			}
		},
		Trial: func(c fact.Change) *pushgen.Trial {
			r.mu.Lock()
			defer r.mu.Unlock()
			return r.gen.Trial(c)
		},
	})
	if config.Controllers && config.TLS.CA {
		r.bundleWriter = &webhook.BundleWriter{
			API: r.api, Name: cmp.Or(config.Webhook.Name, webhook.DefaultConfigName), Log: r.log,
			Namespace: cmp.Or(config.Pushgen.SystemNamespace, "istio-system"),
			ConfigMap: cmp.Or(config.TLS.RootsConfigMap, ca.DefaultRootsConfigMap),
			Interval:  cmp.Or(config.TLS.CAInterval, 10*time.Second),
		}
	}
}

// runWebhook starts the webhook's parts, if it is on, to run until ctx ends.
func (r *Replica) runWebhook(ctx context.Context, group *errgroup.Group) {
	if r.admissions != nil {
		var handler http.Handler = r.Webhook
		if r.bundleWriter != nil {
			handler = r.bundleWriter.Protect(handler)
		}
		group.Go(func() error {
			return httpserver.ServeTLS(ctx, r.admissions, r.tlsConfig(), webhook.MaxBody, handler, r.log)
		})
	}
	if r.bundleWriter != nil {
		group.Go(func() error { r.bundleWriter.Run(ctx); return nil })
	}
}

// WebhookAddr returns the address of the webhook, or "" if that is off.
func (r *Replica) WebhookAddr() string { return addrOf(r.admissions) }
