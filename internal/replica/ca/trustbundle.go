package ca

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"

	certificatesv1beta1 "k8s.io/api/certificates/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
)

const trustBundleSigner = "istio.io/istiod-ca"

// trustBundleName is the one that ztunnel's chart mounts.
func (a *Authority) trustBundleName() string {
	if a.opts.RootsConfigMap == DefaultRootsConfigMap {
		return "istio.io:istiod-ca:root-cert"
	}
	return "istio.io:istiod-ca:" + a.opts.RootsConfigMap
}

// trustBundles returns the path of ClusterTrustBundles, which are alike in each version.
func (a *Authority) trustBundles(ctx context.Context) (string, error) {
	const resource = "clustertrustbundles"
	group, err := kubeapi.Get[metav1.APIGroup](ctx, a.api, "/apis/"+certificatesv1beta1.GroupName)
	if err != nil {
		return "", err
	}
	for _, version := range group.Versions {
		list, err := kubeapi.Get[metav1.APIResourceList](ctx, a.api, "/apis/"+version.GroupVersion)
		if err != nil {
			return "", err
		} else if slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource }) {
			return "/apis/" + version.GroupVersion + "/" + resource, nil
		}
	}
	return "", errors.New("the API server does not serve " + resource + "; it needs the feature gate ClusterTrustBundle, and that API turned on")
}

func (a *Authority) publishTrustBundle(ctx context.Context, roots []*x509.Certificate) error {
	collection, err := a.trustBundles(ctx)
	if err != nil {
		return err
	}
	name := a.trustBundleName()
	bundle, err := kubeapi.GetIfAny[certificatesv1beta1.ClusterTrustBundle](ctx, a.api, collection+"/"+name)
	if err != nil {
		return err
	}
	if bundle == nil {
		text := encode(roots...)
		_, err := kubeapi.Create(ctx, a.api, collection, &certificatesv1beta1.ClusterTrustBundle{
			ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{writtenAnnotation: digestOf(text)}},
			Spec:       certificatesv1beta1.ClusterTrustBundleSpec{SignerName: trustBundleSigner, TrustBundle: text},
		})
		return err
	}
	return a.amend(&bundle.ObjectMeta, bundle.Spec.TrustBundle, roots, func(text string) error {
		bundle.Spec.TrustBundle = text
		_, err := kubeapi.Update(ctx, a.api, collection+"/"+name, bundle)
		return err
	})
}
