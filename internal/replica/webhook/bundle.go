package webhook

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// DefaultConfigName is the usual name of the two webhook configurations.
const DefaultConfigName = "ambit"

// A BundleWriter keeps the caBundle of the validating and the mutating configuration of one name.
//
// It copies the roots that the CA has published, and not those that its own replica holds. So all
// replicas write the same, even in the middle of a rotation, and need no leader.
type BundleWriter struct {
	API  *kubeapi.Client
	Name string
	// Namespace and ConfigMap say where the roots are published.
	Namespace, ConfigMap string
	// Interval is the time between two checks.
	Interval time.Duration
	Log      *slog.Logger
}

var errNoRoots = errors.New("the CA has not published its roots")

// Run returns when ctx ends. It writes only what differs.
func (b BundleWriter) Run(ctx context.Context) {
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

func (b BundleWriter) check(ctx context.Context) error {
	published, err := kubeapi.GetIfAny[corev1.ConfigMap](ctx, b.API, kubeapi.Core(b.Namespace, "configmaps/"+b.ConfigMap))
	if err != nil {
		return err
	} else if published == nil || published.Data["root-cert.pem"] == "" {
		return errNoRoots
	}
	bundle := base64.StdEncoding.EncodeToString([]byte(published.Data["root-cert.pem"]))
	return errors.Join(b.write(ctx, "validatingwebhookconfigurations", bundle), b.write(ctx, "mutatingwebhookconfigurations", bundle))
}

// write works on the JSON, so that fields of a newer Kubernetes stay.
func (b BundleWriter) write(ctx context.Context, resource, bundle string) error {
	path := "/apis/admissionregistration.k8s.io/v1/" + resource + "/" + b.Name
	config, err := kubeapi.GetIfAny[unstructured.Unstructured](ctx, b.API, path)
	if config == nil {
		return err
	}
	webhooks, _ := config.Object["webhooks"].([]any)
	differs := false
	for _, item := range webhooks {
		webhook, _ := item.(map[string]any)
		if client, ok := webhook["clientConfig"].(map[string]any); ok && client["caBundle"] != bundle {
			client["caBundle"], differs = bundle, true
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
	b.Log.Info("set the caBundle", "object", resource+"/"+b.Name)
	return nil
}
