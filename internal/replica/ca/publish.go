package ca

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
)

const (
	// DefaultRootsConfigMap is where Istio's charts look for the roots.
	DefaultRootsConfigMap = "istio-ca-root-cert"
	// writtenAnnotation holds the digest of a bundle that has only ambit's roots. It
	// stops matching when anyone else writes the bundle, which is then no longer ambit's.
	writtenAnnotation = "ambit-mesh.io/roots.v1"
)

func digestOf(bundle string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(bundle))) }

func (a *Authority) publishAll(ctx context.Context, s *signer) {
	for _, namespace := range slices.Compact(slices.Sorted(slices.Values(append([]string{a.opts.Namespace}, a.opts.Publish...)))) {
		err := a.publish(ctx, namespace, s.roots)
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) { // another replica was first
			a.logOnce(ctx, "cannot publish the roots in "+namespace+"/"+a.opts.RootsConfigMap, err)
		}
	}
}

func (a *Authority) publish(ctx context.Context, namespace string, roots []*x509.Certificate) error {
	path := kubeapi.Core(namespace, "configmaps/"+a.opts.RootsConfigMap)
	cm, err := kubeapi.GetIfAny[corev1.ConfigMap](ctx, a.api, path)
	if err != nil {
		return err
	}
	if cm == nil {
		bundle := encode(roots...)
		_, err := kubeapi.Create(ctx, a.api, kubeapi.Core(namespace, "configmaps"), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{
				Name:        a.opts.RootsConfigMap,
				Labels:      map[string]string{"istio.io/config": "true"},
				Annotations: map[string]string{writtenAnnotation: digestOf(bundle)},
			},
			Data: map[string]string{keyRoots: bundle},
		})
		return err
	}

	old := cm.Data[keyRoots]
	ours := cm.Annotations[writtenAnnotation] == digestOf(old)
	bundle, err := mergeRoots(old, ours, roots, a.previousRoots)
	if err != nil || bundle == old {
		return err
	}
	amending := !ours && old != ""
	if amending && a.amended[namespace] {
		return errors.New("something else, such as an istiod with another CA, has taken ambit's roots out again")
	}
	if cm.Data == nil {
		cm.Data = map[string]string{}
	}
	cm.Data[keyRoots] = bundle
	if bundle == encode(roots...) {
		metav1.SetMetaDataAnnotation(&cm.ObjectMeta, writtenAnnotation, digestOf(bundle))
	}
	if _, err := kubeapi.Update(ctx, a.api, path, cm); err != nil {
		return err
	}
	a.amended[namespace] = true
	a.opts.Log.Warn("changed the published roots", "configmap", namespace+"/"+a.opts.RootsConfigMap, "keeps_other_roots", bundle != encode(roots...))
	return nil
}

// mergeRoots returns what a published bundle should become. A root leaves only a
// bundle that is ours, and only while another one stays.
func mergeRoots(bundle string, ours bool, roots, previousRoots []*x509.Certificate) (string, error) {
	held, err := parseCerts([]byte(bundle))
	if err != nil {
		return "", fmt.Errorf("it is left alone, because its %s cannot be read: %w", keyRoots, err)
	}
	missing := without(roots, held)
	overlaps := len(missing) < len(roots)
	switch {
	case len(held) == 0 || ours && overlaps:
		return encode(roots...), nil
	case len(missing) == 0:
		return bundle, nil
	case len(without(held, roots)) == 0:
		return encode(roots...), nil
	case ours || overlaps || len(without(previousRoots, held)) < len(previousRoots):
		return strings.TrimRight(bundle, "\n") + "\n" + encode(missing...), nil
	}
	return "", errors.New("it holds the root of another CA and is left alone, so its users will not trust ambit; " +
		"give ambit that CA, or delete the ConfigMap")
}

func without(certs, others []*x509.Certificate) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(certs), func(c *x509.Certificate) bool { return slices.ContainsFunc(others, c.Equal) })
}
