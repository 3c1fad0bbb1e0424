package ca

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
)

const (
	rootLife = 3650 * 24 * time.Hour
	// A generated root is renewed when it has this share of its life left.
	renewShare = 5
)

// renewIfDue returns a generated Secret as it is afterwards. Of replicas that race, the API server
// lets one win. If it cannot be renewed, the old root stays in use.
func (a *Authority) renewIfDue(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	next, err := renewed(secret, time.Now())
	if next != nil {
		next, err = kubeapi.Update(ctx, a.api, kubeapi.Core(a.opts.Namespace, "secrets/"+secret.Name), next)
	}
	if apierrors.IsConflict(err) {
		return a.find(ctx)
	}
	if a.logOnce(ctx, "cannot renew the root", err); next == nil {
		return secret, nil
	}
	a.opts.Log.Info("renewed the root", "secret", a.opts.Namespace+"/"+secret.Name)
	return next, nil
}

// renewed returns nil unless a Secret has a root that is due, or has expired. The new one has the
// same key, subject and key identifier, so that what either has signed verifies under both.
func renewed(secret *corev1.Secret, now time.Time) (*corev1.Secret, error) {
	pair, _ := tls.X509KeyPair(secret.Data[keyCert], secret.Data[keyKey]) // parseSigner says what is wrong with it
	old := pair.Leaf
	if old == nil || !old.IsCA || !bytes.Equal(old.RawIssuer, old.RawSubject) || old.NotAfter.Sub(now) > old.NotAfter.Sub(old.NotBefore)/renewShare {
		return nil, nil
	}
	template := *old
	template.SerialNumber, template.SignatureAlgorithm = nil, x509.UnknownSignatureAlgorithm
	template.NotBefore, template.NotAfter = now.Add(-backdate), now.Add(rootLife)
	der, err := x509.CreateCertificate(rand.Reader, &template, &template, old.PublicKey, pair.PrivateKey)
	if err != nil {
		return nil, err
	}
	root, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	next := secret.DeepCopy()
	others, _ := parseCerts(secret.Data[keyRoots]) // what does not parse was no root
	others = slices.DeleteFunc(others, func(c *x509.Certificate) bool { return renews(root, c) })
	next.Data[keyCert], next.Data[keyRoots] = []byte(encode(root)), []byte(encode(root)+encode(others...))
	return next, nil
}

// renews reports whether a root can stand in for another, and lasts longer.
func renews(root, other *x509.Certificate) bool {
	return bytes.Equal(root.RawSubject, other.RawSubject) && bytes.Equal(root.RawSubjectPublicKeyInfo, other.RawSubjectPublicKeyInfo) &&
		(other.SubjectKeyId == nil || bytes.Equal(root.SubjectKeyId, other.SubjectKeyId)) && root.NotAfter.After(other.NotAfter)
}
