package webhook

import (
	"context"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// DefaultConfigName is the usual name of the two webhook configurations.
const DefaultConfigName = "ambit"

// A BundleWriter keeps the caBundle and the path of the validating and the mutating configuration of one name.
//
// It copies the roots that the CA has published, and not those that its own replica holds. So all
// replicas write the same, even in the middle of a rotation, and need no leader.
//
// An API server shows a webhook no credentials. So each path ends in the UID of its configuration, which
// is random, the same for every replica, and known only to those who may read that object.
type BundleWriter struct {
	API  *kubeapi.Client
	Name string
	// Namespace and ConfigMap say where the roots are published.
	Namespace, ConfigMap string
	// Interval is the time between two checks.
	Interval time.Duration
	Log      *slog.Logger

	// paths has the whole path of each of configurations, once it has been read.
	paths [len(configurations)]atomic.Pointer[string]
}

var configurations = [...]struct{ resource, route string }{
	{"validatingwebhookconfigurations", "/validate"},
	{"mutatingwebhookconfigurations", "/pods"},
}

// Protect passes on only the requests for a path that b keeps.
func (b *BundleWriter) Protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		for i, c := range configurations {
			if path := b.paths[i].Load(); path != nil && subtle.ConstantTimeCompare([]byte(req.URL.Path), []byte(*path)) == 1 {
				req.URL.Path, req.URL.RawPath = c.route, ""
				next.ServeHTTP(w, req)
				return
			}
		}
		http.Error(w, "this is not the path in ambit's webhook configurations", http.StatusForbidden)
	})
}

var errNoRoots = errors.New("the CA has not published its roots")

// Run returns when ctx ends. It writes only what differs.
func (b *BundleWriter) Run(ctx context.Context) {
	logged := ""
	for {
		wait := b.Interval
		switch err := b.check(ctx); {
		case err == nil:
			logged = ""
		case errors.Is(err, errNoRoots):
			wait = min(wait, time.Second) // the CA says why, if it lasts
		case ctx.Err() == nil && err.Error() != logged:
			logged = err.Error()
			b.Log.Error("cannot set the webhooks' caBundle", "error", err)
		}
		if !pause.For(ctx, wait) {
			return
		}
	}
}

func (b *BundleWriter) check(ctx context.Context) error {
	published, err := kubeapi.GetIfAny[corev1.ConfigMap](ctx, b.API, kubeapi.Core(b.Namespace, "configmaps/"+b.ConfigMap))
	if err != nil {
		return err
	} else if published == nil || published.Data["root-cert.pem"] == "" {
		return errNoRoots
	}
	bundle := base64.StdEncoding.EncodeToString([]byte(published.Data["root-cert.pem"]))
	return errors.Join(b.write(ctx, 0, bundle), b.write(ctx, 1, bundle))
}

// write works on the JSON, so that fields of a newer Kubernetes stay.
func (b *BundleWriter) write(ctx context.Context, i int, bundle string) error {
	resource := configurations[i].resource
	path := "/apis/admissionregistration.k8s.io/v1/" + resource + "/" + b.Name
	config, err := kubeapi.GetIfAny[unstructured.Unstructured](ctx, b.API, path)
	if config == nil {
		return err
	}
	route := configurations[i].route + "/" + string(config.GetUID())
	b.paths[i].Store(&route)
	webhooks, _ := config.Object["webhooks"].([]any)
	differs := false
	set := func(fields map[string]any, name, value string) {
		if fields != nil && fields[name] != value {
			fields[name], differs = value, true
		}
	}
	for _, item := range webhooks {
		webhook, _ := item.(map[string]any)
		client, _ := webhook["clientConfig"].(map[string]any)
		service, _ := client["service"].(map[string]any)
		set(client, "caBundle", bundle)
		set(service, "path", route)
		if address, ok := client["url"].(string); ok {
			if u, err := url.Parse(address); err == nil { // the API server has checked it
				u.Path = route
				set(client, "url", u.String())
			}
		}
	}
	if !differs {
		return nil
	}
	if _, err := kubeapi.Update(ctx, b.API, path, config); apierrors.IsConflict(err) {
		return nil // most likely another replica was first
	} else if err != nil {
		return fmt.Errorf("%s/%s: %w", resource, b.Name, err)
	}
	b.Log.Info("set the caBundle and the path", "object", resource+"/"+b.Name)
	return nil
}
