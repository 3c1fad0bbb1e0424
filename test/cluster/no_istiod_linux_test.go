package cluster

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"
	"time"
)

const entryByName = `kubectl -n ` + meshed + ` apply -f - <<EOF
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: api}
spec:
  hosts: [api.example.test]
  resolution: STATIC
  location: MESH_INTERNAL
  ports: [{name: tcp, number: 80, protocol: TCP, targetPort: 8080}]
  workloadSelector: {labels: {app: server}}
---
apiVersion: v1
kind: Pod
metadata: {name: by-name}
spec:
  containers:
    - {name: client, image: "$PROBE", args: [call, /dev/stdout], env: [{name: TARGETS, value: "api=api.example.test.:80"}]}
EOF`

// TestWhatIstiodUsedToDo needs stock ztunnel, for its DNS proxy and its certificates.
func TestWhatIstiodUsedToDo(t *testing.T) {
	if !stockZtunnel {
		t.Skip("ZTUNNEL does not name a ztunnel program")
	}
	l := startMesh(t)
	l.sh(strings.ReplaceAll(entryByName, "$PROBE", probeImage))
	l.await("kubectl -n "+meshed+" logs by-name --tail=20 | awk '$3 != \"pending\" {print $3}' | sort -u", string(proxied))
	l.sh("kubectl -n " + meshed + " delete pod by-name")

	const policy = `kubectl -n ` + meshed + ` apply -f - 2>&1 <<<'{"apiVersion": "security.istio.io/v1", "kind": "AuthorizationPolicy",
  "metadata": {"name": "office"}, "spec": {"action": "DENY", "rules": [{"from": [{"source": {"ipBlocks": ["BLOCK"]}}]}]}}'`
	if out, err := l.try(strings.ReplaceAll(policy, "BLOCK", "192.0.2.0/33")); err == nil || !strings.Contains(out, "denied the request") {
		t.Errorf("a bad policy was not refused by the webhook: %s", out)
	}
	l.sh(strings.ReplaceAll(policy, "BLOCK", "192.0.2.0/24"))
	l.sh("kubectl -n " + meshed + " wait authorizationpolicy/office --for=condition=ZtunnelAccepted")

	// Every certificate is issued under a root that is about to be due.
	short, expiry := l.shortenRoot()
	l.await(publishedRoot, short)
	l.sh("kubectl -n istio-system rollout restart daemonset/ztunnel")
	l.awaitRollouts("istio-system")
	l.settle(expect(proxied))
	l.during("renewing the root", expect(proxied), func() {
		if l.sh(publishedRoot) != short {
			t.Fatal("the root was renewed before ztunnel had restarted")
		}
		time.Sleep(time.Until(expiry) + 5*time.Second)
		if l.sh(publishedRoot) == short {
			t.Error("the root has expired")
		}
		l.replacePods() // for new handshakes
	})
}

const publishedRoot = `kubectl -n istio-system get configmap istio-ca-root-cert -o 'jsonpath={.data.root-cert\.pem}'`

// shortenRoot has the mesh's root come due in three minutes, and expire in five.
func (l *lab) shortenRoot() (root string, expiry time.Time) {
	read := func(key string) []byte {
		return []byte(l.sh(`kubectl -n istio-system get secret istio-ca-secret -o 'jsonpath={.data.` + key + `\.pem}' | base64 -d`))
	}
	pair := must(tls.X509KeyPair(read("ca-cert"), read("ca-key")))
	cert := pair.Leaf
	cert.NotBefore, cert.NotAfter = time.Now().Add(-5*time.Minute), time.Now().Add(5*time.Minute)
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, cert, cert, cert.PublicKey, pair.PrivateKey))})
	l.write(l.dir+"/short.pem", string(text))
	l.sh(`short=$(base64 -w0 short.pem)
kubectl -n istio-system patch secret istio-ca-secret -p "{\"data\": {\"ca-cert.pem\": \"$short\", \"root-cert.pem\": \"$short\"}}"
kubectl -n istio-system patch configmap istio-ca-root-cert -p '{"data": null}'`)
	return strings.TrimSpace(string(text)), cert.NotAfter
}
