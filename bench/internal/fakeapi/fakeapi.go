// Package fakeapi plays a script to a server under test, as a Kubernetes API
// server would show it: list and watch, over HTTP/2 and TLS on loopback.
//
// Objects are encoded beforehand, so that playing costs little. A Server serves
// every kind from memory, or only the pods, with a real API server behind it
// for every other request.
package fakeapi

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/ambit-mesh/ambit/bench/churn"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// A Script is a churn.Script, encoded. Any number of Servers may play it, one after the
// other. With an API server, the caller must call Close after the last.
type Script struct {
	initial, events []*object
	// remotes has the initial state of each remote cluster.
	remotes map[string][]*object
	// firstVersion is the resource version of every cluster's initial state.
	firstVersion int
	apiServer    bool
	// spare is the API server of the last Server, which is quicker to restore than to load.
	spare *upstream
}

// Encode encodes a script. Its events are numbered across its phases. With
// apiServer, a real etcd and kube-apiserver are to hold everything but the pods.
func Encode(source *churn.Script, apiServer bool) (*Script, error) {
	s := &Script{apiServer: apiServer, remotes: map[string][]*object{}}
	version := 0
	next := func(cluster string, obj metav1.Object) (*object, error) {
		version++
		o, err := encode(obj, version, func(k kind) bool { return k.IsCRD() || cluster == "" && !s.inMemory(k) })
		if err == nil {
			o.cluster = cluster
		}
		return o, err
	}
	for _, cluster := range append([]churn.Remote{{Initial: source.Initial}}, source.Remotes...) {
		for _, obj := range cluster.Initial {
			if o, err := next(cluster.ID, obj); err != nil {
				return nil, err
			} else if cluster.ID == "" {
				s.initial = append(s.initial, o)
			} else {
				s.remotes[cluster.ID] = append(s.remotes[cluster.ID], o)
			}
		}
	}
	version++
	s.firstVersion = version
	for _, phase := range source.Phases {
		for _, e := range phase.Events {
			o, err := next(e.Cluster, e.Object)
			if err != nil {
				return nil, err
			}
			o.deleted = e.Deleted
			s.events = append(s.events, o)
		}
	}
	return s, nil
}

// inMemory reports whether the local cluster's objects of a kind are.
func (s *Script) inMemory(k kind) bool { return !s.apiServer || k.Name == fact.KindPod || k == secrets }

// A Server plays a script once.
type Server struct {
	script   *Script
	stores   map[kind]*store
	upstream *upstream // nil without an API server
	server   *http.Server
	config   *rest.Config
	// A remote has a kubeconfig, and no script or remotes of its own.
	remotes    map[string]*Server
	kubeconfig []byte
}

// Start serves a script's initial state. The caller must call Close. fail is
// called, from any goroutine, if the API server refuses an event.
func Start(ctx context.Context, script *Script, fail func(error)) (_ *Server, err error) {
	f := &Server{script: script, stores: map[kind]*store{}, remotes: map[string]*Server{}}
	for _, row := range kinds.All {
		if k := (kind{row}); script.inMemory(k) {
			f.stores[k] = newStore(k, script.initial, script.firstVersion)
		}
	}
	if script.apiServer {
		if f.upstream, err = startUpstream(ctx, script, fail); err != nil {
			return nil, err
		}
	}
	if err = f.startRemotes(); err == nil {
		err = f.listen()
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *Server) listen() error {
	crt, key, err := cert.GenerateSelfSignedCertKey("localhost", []net.IP{net.IPv4(127, 0, 0, 1)}, nil)
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(crt, key)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	f.config = &rest.Config{Host: "https://" + listener.Addr().String(), TLSClientConfig: rest.TLSClientConfig{CAData: crt}}
	if f.upstream != nil {
		// The Server adds no credentials of its own to what it passes on.
		f.config.BearerToken = f.upstream.server.Config().BearerToken
	}
	f.server = &http.Server{
		Handler:           f.routeSecrets(f.routes()),
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{pair}},
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          log.New(io.Discard, "", 0), // a server that is stopped leaves handshakes unfinished
	}
	go func() { _ = f.server.ServeTLS(listener, "", "") }() // until Close
	return nil
}

// Config says how to reach the Server.
func (f *Server) Config() *rest.Config { return rest.CopyConfig(f.config) }

// Play makes an event happen, without waiting. Events must be played in order.
// begun is called, from any goroutine, when the event is published or its write begins.
func (f *Server) Play(event int, begun func()) {
	o := f.script.events[event]
	if o.kind == secrets {
		o = f.withKubeconfig(o)
	}
	if s := cmp.Or(f.remotes[o.cluster], f).stores[o.kind]; s != nil {
		s.put(o)
		begun()
	} else {
		f.upstream.enqueue(o, begun)
	}
}

// Flush waits until every event played has been written, or the context given to Start ends.
func (f *Server) Flush() {
	if f.upstream != nil {
		f.upstream.pending.Wait()
	}
}

// Close stops the Server.
func (f *Server) Close() {
	for _, remote := range f.remotes {
		remote.server.Close()
	}
	if f.server != nil {
		f.server.Close()
	}
	if f.upstream != nil {
		f.upstream.stopWriters()
		if _, ok := f.script.edited(); ok {
			f.script.spare = f.upstream
		} else {
			f.upstream.server.Close()
		}
	}
}
