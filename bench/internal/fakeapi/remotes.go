package fakeapi

import (
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ambit-mesh/ambit/internal/lab/apiserver"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// secrets are those that name remote clusters. They are always served from memory.
var secrets = kind{kinds.RemoteSecret}

// startRemotes gives each remote cluster an address of its own. It serves the kinds that ambit
// reads of a remote from memory. If there is a real API server, they share it for the rest, such
// as the CRDs that istiod looks for.
func (f *Server) startRemotes() error {
	if len(f.script.remotes) == 0 {
		return nil
	}
	for id, initial := range f.script.remotes {
		remote := &Server{stores: map[kind]*store{}, upstream: f.upstream}
		for _, row := range kinds.Remote {
			remote.stores[kind{row}] = newStore(kind{row}, initial, f.script.firstVersion)
		}
		if err := remote.listen(); err != nil {
			return err
		}
		f.remotes[id] = remote
		var err error
		if remote.kubeconfig, err = clientcmd.Write(apiserver.KubeconfigOf(remote.config)); err != nil {
			return err
		}
	}
	var initial []*object
	for _, o := range f.script.initial {
		if o.kind == secrets {
			initial = append(initial, f.withKubeconfig(o))
		}
	}
	f.stores[secrets] = newStore(secrets, initial, f.script.firstVersion)
	return nil
}

// withKubeconfig returns a script's Secret with the address that its remote has this time.
func (f *Server) withKubeconfig(o *object) *object {
	id := o.key.Name
	filled, _ := encode(&corev1.Secret{ // it has only text
		ObjectMeta: metav1.ObjectMeta{Namespace: o.key.Namespace, Name: id, Labels: map[string]string{"istio/multiCluster": "true"}},
		Data:       map[string][]byte{id: f.remotes[id].kubeconfig},
	}, o.version, func(kind) bool { return false })
	return filled
}

// routeSecrets answers the requests for remote Secrets, and leaves those for others to next.
func (f *Server) routeSecrets(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if f.stores[secrets] == nil || r.URL.Path != secrets.Path("v1", FleetNamespace) || !strings.HasPrefix(query.Get("labelSelector"), fact.LabelRemote) {
			next.ServeHTTP(w, r)
			return
		}
		query.Del("labelSelector")
		r.URL.RawQuery = query.Encode()
		serveKind(w, r, secrets, f.stores[secrets])
	})
}
