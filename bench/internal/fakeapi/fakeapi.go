// Package fakeapi plays a script to a server under test, as a Kubernetes API
// server would show it: list and watch, over HTTP/2 and TLS on loopback.
//
// Objects are encoded beforehand, so that playing costs little. A Server serves
// every kind from memory, or only the pods, with a real API server behind it
// for every other request.
package fakeapi

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"time"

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
	apiServer       bool
	// spare is the API server of the last Server, which is quicker to restore than to load.
	spare *upstream
}

// Encode encodes a script. Its events are numbered across its phases. With
// apiServer, a real etcd and kube-apiserver are to hold everything but the pods.
func Encode(source *churn.Script, apiServer bool) (*Script, error) {
	s := &Script{apiServer: apiServer}
	asJSON := func(k kind) bool { return k.IsCRD() || !s.inMemory(k) }
	for _, obj := range source.Initial {
		o, err := encode(obj, len(s.initial)+1, asJSON)
		if err != nil {
			return nil, err
		}
		s.initial = append(s.initial, o)
	}
	for _, phase := range source.Phases {
		for _, e := range phase.Events {
			o, err := encode(e.Object, s.firstVersion()+len(s.events)+1, asJSON)
			if err != nil {
				return nil, err
			}
			o.deleted = e.Deleted
			s.events = append(s.events, o)
		}
	}
	return s, nil
}

// firstVersion is the resource version of the initial state.
func (s *Script) firstVersion() int { return len(s.initial) + 1 }

func (s *Script) inMemory(k kind) bool { return !s.apiServer || k.Name == fact.KindPod }

// A Server plays a script once.
type Server struct {
	script   *Script
	stores   map[kind]*store
	upstream *upstream // nil without an API server
	server   *http.Server
	config   *rest.Config
}

// Start serves a script's initial state. The caller must call Close. fail is
// called, from any goroutine, if the API server refuses an event.
func Start(ctx context.Context, script *Script, fail func(error)) (*Server, error) {
	f := &Server{script: script, stores: map[kind]*store{}}
	for _, row := range kinds.All {
		if k := (kind{row}); script.inMemory(k) {
			f.stores[k] = newStore(k, script)
		}
	}
	crt, key, err := cert.GenerateSelfSignedCertKey("localhost", []net.IP{net.IPv4(127, 0, 0, 1)}, nil)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(crt, key)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	f.config = &rest.Config{Host: "https://" + listener.Addr().String(), TLSClientConfig: rest.TLSClientConfig{CAData: crt}}
	if script.apiServer {
		if f.upstream, err = startUpstream(ctx, script, fail); err != nil {
			listener.Close()
			return nil, err
		}
		// The Server adds no credentials of its own to what it passes on.
		f.config.BearerToken = f.upstream.server.Config().BearerToken
	}
	f.server = &http.Server{
		Handler:           f.routes(),
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{pair}},
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          log.New(io.Discard, "", 0), // a server that is stopped leaves handshakes unfinished
	}
	go func() { _ = f.server.ServeTLS(listener, "", "") }() // until Close
	return f, nil
}

// Config says how to reach the Server.
func (f *Server) Config() *rest.Config { return rest.CopyConfig(f.config) }

// Play makes an event happen, without waiting. Events must be played in order.
// begun is called, from any goroutine, when the event is published or its write begins.
func (f *Server) Play(event int, begun func()) {
	o := f.script.events[event]
	if s := f.stores[o.kind]; s != nil {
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
	f.server.Close()
	if f.upstream != nil {
		f.upstream.stopWriters()
		if _, ok := f.script.edited(); ok {
			f.script.spare = f.upstream
		} else {
			f.upstream.server.Close()
		}
	}
}
