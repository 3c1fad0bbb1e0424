package cluster

import (
	"context"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// tokenSecret returns the account's Secret, which may have no token yet, or nil.
func (l link) tokenSecret(ctx context.Context) (*corev1.Secret, error) {
	secret, err := kubeapi.ReadIfAny[corev1.Secret](ctx, l.remote.api, l.remote.path("secrets/"+l.accountName()))
	if secret == nil || secret.Labels[labelPeer] == "" || secret.Annotations[corev1.ServiceAccountNameKey] != l.accountName() {
		return nil, err
	}
	return secret, nil
}

// awaitToken returns the account's Secret once it has a token.
func (l link) awaitToken(ctx context.Context, deadline time.Time) (secret *corev1.Secret, _ error) {
	err := await(ctx, deadline, func() (err error) {
		if secret, err = l.tokenSecret(ctx); err == nil && (secret == nil || len(secret.Data[corev1.ServiceAccountTokenKey]) == 0) {
			return fmt.Errorf("the controller manager has put no token in the Secret %s/%s", l.remote.namespace, l.accountName())
		}
		return err
	})
	return secret, err
}

// try says why a token will not do. The user's way to the API server may be a proxy that takes only
// its own logins. If the reader is to go another way, it is enough that the API server knows the token.
func (l link) try(ctx context.Context, secret *corev1.Secret) error {
	token := string(secret.Data[corev1.ServiceAccountTokenKey])
	err := l.listWith(ctx, token)
	if err == nil {
		return nil
	} else if l.address() == l.remote.config.Host {
		return fmt.Errorf("%w; if that is a proxy with logins of its own, give --api-server %s=URL", err, quote(l.remote.context))
	}
	review, unreviewed := kubeapi.Create(ctx, l.remote.api, "/apis/authentication.k8s.io/v1/tokenreviews",
		&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}})
	if unreviewed != nil {
		return fmt.Errorf("%w; nor can it be reviewed: %w", err, unreviewed)
	} else if !review.Status.Authenticated {
		return err
	}
	return nil
}

// listWith lists with a token each kind that a server watches.
func (l link) listWith(ctx context.Context, token string) error {
	config := rest.AnonymousClientConfig(l.remote.config)
	config.BearerToken = token
	api, err := kubeapi.New(config)
	if err != nil {
		return err
	}
	defer api.Close()
	for _, k := range kinds.Remote {
		if k.IsCRD() {
			continue // it may not be installed
		} else if _, err := kubeapi.Get[struct{}](ctx, api, k.Path("v1", "")+"?limit=1"); err != nil {
			return fmt.Errorf("the account's token cannot list %s at %s: %w", k, config.Host, err)
		}
	}
	return nil
}
