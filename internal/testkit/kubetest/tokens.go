package kubetest

import (
	"context"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// FillTokenSecrets does the controller manager's work on a namespace's Secrets of the type
// service-account-token, until the test ends. A token is valid while its Secret exists.
func (c *Cluster) FillTokenSecrets(namespace string) {
	c.t.Helper()
	api, err := kubeapi.New(c.Config())
	check(c.t, err)
	fill := func(ctx context.Context, secret *corev1.Secret) {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Secret", Name: secret.Name, UID: secret.UID},
		}}
		account := kubeapi.Core(namespace, "serviceaccounts/"+secret.Annotations[corev1.ServiceAccountNameKey])
		if issued, err := kubeapi.Create(ctx, api, account+"/token", request); err == nil {
			secret.Data = map[string][]byte{corev1.ServiceAccountTokenKey: []byte(issued.Status.Token), corev1.ServiceAccountRootCAKey: c.Config().CAData}
			_, _ = kubeapi.Update(ctx, api, kubeapi.Core(namespace, "secrets/"+secret.Name), secret) // the next round tries again
		}
	}
	var running sync.WaitGroup
	running.Go(func() {
		defer api.Close()
		for ctx := c.t.Context(); pause.For(ctx, 200*time.Millisecond); {
			list, err := kubeapi.Get[corev1.SecretList](ctx, api, kubeapi.Core(namespace, "secrets?fieldSelector=type="+string(corev1.SecretTypeServiceAccountToken)))
			for i := 0; err == nil && i < len(list.Items); i++ {
				if len(list.Items[i].Data) == 0 {
					fill(ctx, &list.Items[i])
				}
			}
		}
	})
	c.t.Cleanup(running.Wait)
}
