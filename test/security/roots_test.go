package security_test

import (
	"crypto/rand"
	"crypto/x509"
	"math/big"
	"slices"
	"strings"
	"time"

	certificatesv1beta1 "k8s.io/api/certificates/v1beta1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

var withControllers = replica.Config{TLS: replica.TLSConfig{CA: true, TrustBundle: true}, Controllers: true}

const trustBundlePath = "/apis/certificates.k8s.io/v1beta1/clustertrustbundles/istio.io:istiod-ca:root-cert"

func (w world) secret(name string) *corev1.Secret {
	return must(kubeapi.Get[corev1.Secret](w.t.Context(), w.admin, kubeapi.Core(system, "secrets/"+name)))
}

// generate stores a root as istiod does.
func (w world) generate(root *issuer) {
	w.forgetCA()
	w.check(kubeapi.Delete(w.t.Context(), w.admin, trustBundlePath))
	must(kubeapi.Create(w.t.Context(), w.admin, kubeapi.Core(system, "secrets"), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "istio-ca-secret"}, StringData: map[string]string{"ca-cert.pem": root.pem, "ca-key.pem": root.pkcs},
	}))
	must(kubeapi.Create(w.t.Context(), w.admin, kubeapi.Core(system, "configmaps"), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "istio-ca-root-cert"}, Data: map[string]string{"root-cert.pem": root.pem},
	}))
}

func (w world) awaitRenewal(old *issuer) {
	w.t.Helper()
	w.await("the root is renewed", func() bool { return string(w.secret("istio-ca-secret").Data["ca-cert.pem"]) != old.pem })
	root := w.secret("istio-ca-secret").Data["root-cert.pem"]
	if left := time.Until(must(cert.ParseCertsPEM(root))[0].NotAfter); left < 9*365*24*time.Hour {
		w.t.Errorf("the new root lasts %v", left)
	}
	w.awaitPublished(string(root))
	w.await("the ClusterTrustBundle has it", func() bool {
		bundle, err := kubeapi.Get[certificatesv1beta1.ClusterTrustBundle](w.t.Context(), w.admin, trustBundlePath)
		return err == nil && bundle.Spec.TrustBundle == string(root) && bundle.Spec.SignerName == "istio.io/istiod-ca"
	})
}

func renewal(w world) {
	old := newIssuer("old", nil, 10*time.Minute) // of 70
	w.generate(old)
	r := w.startCA()
	if r.CA.Stats().RootExpiry.After(old.cert.NotAfter) {
		w.t.Error("a replica with no --controllers renewed the root")
	}
	_, drops := w.follow(r.config(w.ztunnel, "node-1"))
	w.start(withControllers)
	w.start(withControllers)
	w.awaitRenewal(old)
	w.await("the other replica follows", func() bool { return r.CA.Stats().RootExpiry.After(old.cert.NotAfter) })
	if chain := must(r.ask(w.as(w.ztunnel), request(webID))); drops.Load() > 0 || w.leafOf([]string{chain[0], old.pem}, webID).NotAfter.Before(old.cert.NotAfter) {
		w.t.Errorf("%d streams were dropped, or the leaf ends with the old root", drops.Load())
	}
}

func renewalAfterExpiry(w world) {
	expired := newIssuer("expired", nil, -time.Minute)
	w.generate(expired)
	w.start(withControllers)
	w.awaitRenewal(expired)
}

func (i *issuer) crl(number int64) string {
	list := &x509.RevocationList{Number: big.NewInt(number), ThisUpdate: time.Now(), NextUpdate: time.Now().Add(time.Hour)}
	return pemOf("X509 CRL", must(x509.CreateRevocationList(rand.Reader, list, i.cert, i.key)))
}

func revocationLists(w world) {
	w.forgetCA()
	root := newIssuer("root", nil, 10*time.Minute)
	signer := newIssuer("signer", root, 10*time.Minute)
	plugIn := func(crl, roots string) {
		w.plugIn(map[string]string{"tls.crt": signer.pem, "tls.key": signer.pkcs, "ca.crt": root.pem + roots, "ca-crl.pem": crl})
		w.awaitPublished(root.pem + roots)
	}
	has := func(want string) bool {
		return !slices.ContainsFunc([]string{system, "ops"}, func(namespace string) bool {
			cm, err := kubeapi.Get[corev1.ConfigMap](w.t.Context(), w.admin, kubeapi.Core(namespace, "configmaps/istio-ca-crl"))
			return err != nil || cm.Data["ca-crl.pem"] != want
		})
	}
	first, second := signer.crl(1)+root.crl(1), signer.crl(2)+root.crl(2)
	w.plugIn(map[string]string{"tls.crt": signer.pem, "tls.key": signer.pkcs, "ca.crt": root.pem, "ca-crl.pem": "Issuer: signer\r\n" + strings.ReplaceAll(first, "\n", "\r\n")})
	r := w.start(replica.Config{TLS: replica.TLSConfig{CA: true}, Controllers: true})
	w.await("the list is published", func() bool { return has(first) })

	// A change of roots shows that a version of the Secret has been read and published.
	for bad, words := range map[string]string{signer.crl(2): "no list that", second[:len(second)-30]: "incomplete", root.pem: "no revocation list"} {
		plugIn(bad, newIssuer("marker", nil, time.Hour).pem)
		if xdstest.Eventually(w.t, func() error { return r.log.has(words) }); !has(first) || r.CA.Ready() != nil {
			w.t.Errorf("a list with %q replaced the last good one, or stopped the CA", words)
		}
	}
	must(kubeapi.Create(w.t.Context(), w.admin, kubeapi.Core(system, "configmaps"), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Name: "istio-namespace-controller-election", Annotations: map[string]string{"control-plane.alpha.kubernetes.io/leader": `{"holderIdentity":"istiod"}`},
	}}))
	if plugIn(second, ""); !has(first) {
		w.t.Error("the list was written while istiod held its lock")
	}
	w.remove(system, "configmaps/istio-namespace-controller-election")
	w.await("the next list is published", func() bool { return has(second) })
	plugIn("", "")
	w.await("the list is emptied", func() bool { return has("") })
}
