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
	report := func(subject string, err error) {
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) { // another replica was first
			a.logOnce(ctx, subject, err)
		}
	}
	for _, namespace := range slices.Compact(slices.Sorted(slices.Values(append([]string{a.opts.Namespace}, a.opts.Publish...)))) {
		report("cannot publish the roots in "+namespace+"/"+a.opts.RootsConfigMap, a.publish(ctx, namespace, s.roots))
		if a.crl != nil {
			report("cannot publish the revocation list in "+namespace+"/"+crlConfigMap, a.publishCRL(ctx, namespace))
		}
	}
	if a.opts.TrustBundle {
		report("cannot publish the roots in the ClusterTrustBundle "+a.trustBundleName(), a.publishTrustBundle(ctx, s.roots))
	}
}

func newConfigMap(name, key, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"istio.io/config": "true"}}, Data: map[string]string{key: value}}
}

func setData(cm *corev1.ConfigMap, key, value string) {
	if cm.Data == nil {
		cm.Data = map[string]string{}
	}
	cm.Data[key] = value
}

func (a *Authority) publish(ctx context.Context, namespace string, roots []*x509.Certificate) error {
	path := kubeapi.Core(namespace, "configmaps/"+a.opts.RootsConfigMap)
	cm, err := kubeapi.GetIfAny[corev1.ConfigMap](ctx, a.api, path)
	if err != nil {
		return err
	}
	if cm == nil {
		cm = newConfigMap(a.opts.RootsConfigMap, keyRoots, encode(roots...))
		cm.Annotations = map[string]string{writtenAnnotation: digestOf(cm.Data[keyRoots])}
		_, err := kubeapi.Create(ctx, a.api, kubeapi.Core(namespace, "configmaps"), cm)
		return err
	}
	return a.amend(&cm.ObjectMeta, cm.Data[keyRoots], roots, func(bundle string) error {
		setData(cm, keyRoots, bundle)
		_, err := kubeapi.Update(ctx, a.api, path, cm)
		return err
	})
}

// amend calls update if the bundle that an object has must change. It may change meta before.
func (a *Authority) amend(meta *metav1.ObjectMeta, old string, roots []*x509.Certificate, update func(bundle string) error) error {
	ours := meta.Annotations[writtenAnnotation] == digestOf(old)
	bundle, err := mergeRoots(old, ours, roots, a.previousRoots)
	if err != nil || bundle == old {
		return err
	}
	name := strings.TrimPrefix(meta.Namespace+"/"+meta.Name, "/")
	if amending := !ours && old != ""; amending && a.amended[name] {
		return errors.New("something else, such as an istiod with another CA, has taken ambit's roots out again")
	}
	if bundle == encode(roots...) {
		metav1.SetMetaDataAnnotation(meta, writtenAnnotation, digestOf(bundle))
	}
	if err := update(bundle); err != nil {
		return err
	}
	a.amended[name] = true
	a.opts.Log.Warn("changed the published roots", "object", name, "keeps_other_roots", bundle != encode(roots...))
	return nil
}

// mergeRoots returns what a published bundle should become. A root leaves only a
// bundle that is ours, and only while another one stays, or else for its own renewal.
func mergeRoots(bundle string, ours bool, roots, previousRoots []*x509.Certificate) (string, error) {
	held, err := parseCerts([]byte(bundle))
	if err != nil {
		return "", fmt.Errorf("it is left alone, because its %s cannot be read: %w", keyRoots, err)
	}
	for _, root := range without(roots, held) {
		if i := slices.IndexFunc(held, func(c *x509.Certificate) bool { return renews(root, c) && !slices.ContainsFunc(roots, c.Equal) }); i >= 0 {
			held[i] = root
			bundle = encode(held...)
		}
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
		"give ambit that CA, or delete the object")
}

func without(certs, others []*x509.Certificate) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(certs), func(c *x509.Certificate) bool { return slices.ContainsFunc(others, c.Equal) })
}
