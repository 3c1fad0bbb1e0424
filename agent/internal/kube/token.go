package kube

import (
	"context"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
)

// IssueToken returns a token that is bound to no pod, so it works until it expires or
// the service account is deleted. The API server may shorten its life.
func (c *Client) IssueToken(ctx context.Context, namespace, account string, life time.Duration) (token string, expires time.Time, err error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(life.Seconds()))}}
	err = c.do(ctx, func(ctx context.Context) error {
		issued, err := kubeapi.Create(ctx, c.api, objectPath(namespace, "serviceaccounts", account)+"/token", request)
		if err == nil {
			token, expires = issued.Status.Token, issued.Status.ExpirationTimestamp.Time
		}
		return err
	})
	return token, expires, err
}
