package ca

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
)

const (
	crlConfigMap = "istio-ca-crl"
	// The istiod that holds this lock publishes the CRL. It is free once it has not changed for istiodLease.
	istiodLock       = "istio-namespace-controller-election"
	istiodAnnotation = "control-plane.alpha.kubernetes.io/leader"
	istiodLease      = 30 * time.Second
)

// readCRL returns the revocation lists of a signer in the form that ztunnel takes, which is empty for none.
func readCRL(text []byte, s *signer) (string, error) {
	var lists []*x509.RevocationList
	var clean []byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		list, err := x509.ParseRevocationList(block.Bytes)
		if err != nil {
			return "", fmt.Errorf("its PEM block %d is no revocation list: %w", len(lists)+1, err)
		}
		lists, clean = append(lists, list), append(clean, pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: list.Raw})...)
	}
	switch {
	case len(bytes.TrimSpace(text)) == 0:
		return "", nil
	case len(lists) == 0 || len(lists) != bytes.Count(text, []byte("-----BEGIN")):
		return "", errors.New("it is not PEM, or has an incomplete block")
	}
	for _, ca := range s.path {
		if !slices.ContainsFunc(lists, func(list *x509.RevocationList) bool { return list.CheckSignatureFrom(ca) == nil }) {
			return "", fmt.Errorf("it has no list that %q has signed", ca.Subject)
		}
	}
	return string(clean), nil
}

// loadCRL keeps the last good one, if the Secret's is bad.
func (a *Authority) loadCRL(ctx context.Context, secret *corev1.Secret, s *signer) {
	crl, err := readCRL(secret.Data[keyCRL], s)
	if !a.opts.Maintain && len(secret.Data[keyCRL]) > 0 {
		err = errors.New("only istiod, or ambit with --controllers, gives it to ztunnel")
	}
	if err != nil {
		err = fmt.Errorf("%s in the Secret %s/%s: %w", keyCRL, a.opts.Namespace, secret.Name, err)
	} else if a.opts.Maintain {
		a.crl = &crl
	}
	a.logOnce(ctx, "the CA's revocation list is not published", err)
}

func (a *Authority) publishCRL(ctx context.Context, namespace string) error {
	path := kubeapi.Core(namespace, "configmaps/"+crlConfigMap)
	cm, err := kubeapi.GetIfAny[corev1.ConfigMap](ctx, a.api, path)
	if err != nil || cm == nil && *a.crl == "" || cm != nil && cm.Data[keyCRL] == *a.crl {
		return err
	}
	if held, err := a.istiodPublishes(ctx); held || err != nil {
		return err
	}
	if cm == nil {
		_, err = kubeapi.Create(ctx, a.api, kubeapi.Core(namespace, "configmaps"), newConfigMap(crlConfigMap, keyCRL, *a.crl))
		return err
	}
	setData(cm, keyCRL, *a.crl)
	_, err = kubeapi.Update(ctx, a.api, path, cm)
	return err
}

// istiodPublishes reports whether istiod's lock is held, by this replica's own clock.
func (a *Authority) istiodPublishes(ctx context.Context) (bool, error) {
	lock, err := kubeapi.GetIfAny[corev1.ConfigMap](ctx, a.api, kubeapi.Core(a.opts.Namespace, "configmaps/"+istiodLock))
	if lock == nil {
		return false, err
	}
	if text := lock.Annotations[istiodAnnotation]; text != a.lockRecord {
		a.lockRecord, a.lockSeen = text, time.Now()
	}
	var record struct{ HolderIdentity string }
	_ = json.Unmarshal([]byte(a.lockRecord), &record) // no istiod holds one that cannot be read
	return record.HolderIdentity != "" && time.Since(a.lockSeen) < istiodLease, nil
}
