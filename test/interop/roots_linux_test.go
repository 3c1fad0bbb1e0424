package interop

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

// writeCA fills a folder as docs/roots.md expects, and adds revoked.pem, which revokes its intermediate.
func writeCA(t *testing.T, dir string) {
	files := map[string][]byte{}
	var root *x509.Certificate
	var rootKey *ecdsa.PrivateKey
	for _, name := range []string{"root-cert.pem", "ca-cert.pem"} {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		must(t, err)
		cert := &x509.Certificate{
			Subject: pkix.Name{CommonName: filepath.Base(dir) + " " + name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
			IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		}
		if root == nil {
			root, rootKey = cert, key
		}
		der, err := x509.CreateCertificate(rand.Reader, cert, root, key.Public(), rootKey)
		must(t, err)
		parsed, err := x509.ParseCertificate(der)
		must(t, err)
		*cert = *parsed
		files[name] = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
		files["ca-key.pem"], err = keyutil.MarshalPrivateKeyToPEM(key)
		must(t, err)
		if cert == root {
			continue
		}
		for issuer, key := range map[*x509.Certificate]*ecdsa.PrivateKey{root: rootKey, cert: key} {
			der, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
				Number: big.NewInt(1), ThisUpdate: time.Now(), NextUpdate: time.Now().Add(time.Hour),
				RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: cert.SerialNumber, RevocationTime: time.Now()}},
			}, issuer, key)
			must(t, err)
			files["revoked.pem"] = append(files["revoked.pem"], pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: der})...)
		}
	}
	files["cert-chain.pem"] = files["ca-cert.pem"]
	must(t, os.Mkdir(dir, 0o700))
	for name, data := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
}

// TestANewRoot follows docs/roots.md under traffic, and then revokes the new chain.
func TestANewRoot(t *testing.T) {
	m, dir := newMesh(t, ambitCA), t.TempDir()
	sh := func(script string) error {
		cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
		cmd.Dir, cmd.Env = dir, []string{"KUBECONFIG=" + m.cluster.Kubeconfig(), "HOME=" + dir, "PATH=" + filepath.Dir(kubetest.Binary(t, "kubectl")) + ":" + os.Getenv("PATH")}
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", script, err, out)
		}
		return nil
	}
	// mount does as kubelet does, once a ConfigMap has what a file has.
	mount := func(configMap, want, path string) {
		xdstest.Eventually(t, func() error {
			return sh(fmt.Sprintf("kubectl -n istio-system get configmap %s -o 'jsonpath={.data.*}' > got; diff -B got %s; mv got %s", configMap, want, path))
		})
	}
	writeCA(t, dir+"/old")
	writeCA(t, dir+"/new")
	crl := m.file("")
	m.server.Signal(syscall.SIGTERM)
	must(t, sh("kubectl -n istio-system delete configmap istio-ca-root-cert; kubectl -n istio-system create secret generic cacerts --from-file=old"))
	m.startServer(t, "--controllers=true")
	mount("istio-ca-root-cert", "old/root-cert.pem", m.roots)
	for _, n := range []*node{m.a, m.b} {
		n.agent.Signal(syscall.SIGTERM)
		n.startAgent(t)
		n.ztunnel.Signal(os.Kill)
		// Certificates are backdated, so these are renewed every 5 s. Each call has a handshake of its own.
		n.startZtunnel(t, "SECRET_TTL=130s", "POOL_MAX_STREAMS_PER_CONNECTION=1", "POOL_UNUSED_RELEASE_TIMEOUT=1ms", "CRL_PATH="+crl)
	}
	m.patch(t, namespaces, "", "shop", `{"metadata": {"labels": {"istio.io/dataplane-mode": "ambient"}}}`)
	caller, web := m.a.runPod(t, "shop", "caller").report(t), m.b.runPod(t, "shop", "web").report(t)
	m.create(t, services, "shop", `{apiVersion: v1, kind: Service, metadata: {name: web},
		spec: {clusterIP: %s, selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}`, vip.Addr())
	xdstest.Eventually(t, func() error { return caller.callOver(true, vip, web) })

	page, err := os.ReadFile("../../docs/roots.md")
	must(t, err)
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	underTraffic(t, caller, web, func() {
		for i, roots := range []string{"both.pem", "both.pem", "new/root-cert.pem"} {
			loads := strings.Count(m.server.Stderr.String(), "loaded the CA")
			must(t, sh(blocks[i][1]))
			xdstest.Eventually(t, func() error {
				return map[bool]error{true: errors.New("the Secret was not loaded")}[strings.Count(m.server.Stderr.String(), "loaded the CA") == loads]
			})
			mount("istio-ca-root-cert", roots, m.roots)
			time.Sleep(12 * time.Second)
		}
	})

	if ztunnel.ReleaseOf(os.Getenv("ZTUNNEL_VERSION")) < ztunnel.ReleaseOf("1.29.0") {
		t.Skip("this ztunnel reads no revocation list")
	}
	must(t, sh(`kubectl -n istio-system patch secret cacerts -p "{\"data\": {\"ca-crl.pem\": \"$(base64 -w0 new/revoked.pem)\"}}"`))
	mount("istio-ca-crl", "new/revoked.pem", crl)
	xdstest.Eventually(t, func() error { return refused(caller.call(vip, web)) })
	must(t, sh(`kubectl -n istio-system patch secret cacerts -p '{"data": {"ca-crl.pem": null}}'`))
	mount("istio-ca-crl", "/dev/null", crl)
	xdstest.Eventually(t, func() error { return caller.callOver(true, vip, web) })
}
