// Package front plays a script to a server under test, as a Kubernetes API
// server would show it: list and watch, over HTTP/2 and TLS on loopback.
//
// Objects are encoded beforehand, so that playing costs little. A front serves
// every kind from memory, or only the pods, with a real API server behind it
// for every other request.
package front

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

// A Tape is a script, encoded. Any number of fronts may play it.
type Tape struct {
	initial, events []*object
	apiServer       bool
}

// NewTape encodes a script. Its events are numbered across its phases. With
// apiServer, a real etcd and kube-apiserver are to hold everything but the pods.
func NewTape(script *churn.Script, apiServer bool) (*Tape, error) {
	t := &Tape{apiServer: apiServer}
	asJSON := func(k kind) bool { return k.IsCRD() || !t.inMemory(k) }
	for _, obj := range script.Initial {
		o, err := encode(obj, len(t.initial)+1, asJSON)
		if err != nil {
			return nil, err
		}
		t.initial = append(t.initial, o)
	}
	for _, phase := range script.Phases {
		for _, e := range phase.Events {
			o, err := encode(e.Object, t.firstVersion()+len(t.events)+1, asJSON)
			if err != nil {
				return nil, err
			}
			o.deleted = e.Deleted
			t.events = append(t.events, o)
		}
	}
	return t, nil
}

// firstVersion is the resource version of the initial state.
func (t *Tape) firstVersion() int { return len(t.initial) + 1 }

func (t *Tape) inMemory(k kind) bool { return !t.apiServer || k.Name == fact.KindPod }

// A Front is one playing of a tape.
type Front struct {
	tape     *Tape
	stores   map[kind]*store
	upstream *upstream // nil without an API server
	server   *http.Server
	config   *rest.Config
}

// Start serves a tape's initial state. The caller must call Close. fail is
// called, from any goroutine, if the API server refuses an event.
func Start(ctx context.Context, tape *Tape, fail func(error)) (*Front, error) {
	f := &Front{tape: tape, stores: map[kind]*store{}}
	for _, row := range kinds.All {
		if k := (kind{row}); tape.inMemory(k) {
			f.stores[k] = newStore(k, tape)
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
	if tape.apiServer {
		if f.upstream, err = startUpstream(ctx, tape, fail); err != nil {
			listener.Close()
			return nil, err
		}
		// The front adds no credentials of its own to what it passes on.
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

// Config says how to reach the front.
func (f *Front) Config() *rest.Config { return rest.CopyConfig(f.config) }

// Play makes an event happen, without waiting. Events must be played in order.
// begun is called, from any goroutine, when the event is published or its write begins.
func (f *Front) Play(event int, begun func()) {
	o := f.tape.events[event]
	if s := f.stores[o.kind]; s != nil {
		s.put(o)
		begun()
	} else {
		f.upstream.enqueue(o, begun)
	}
}

// Flush waits until every event played has been written, or the context given to Start ends.
func (f *Front) Flush() {
	if f.upstream != nil {
		f.upstream.pending.Wait()
	}
}

// Close stops the front and its API server.
func (f *Front) Close() {
	f.server.Close()
	if f.upstream != nil {
		f.upstream.close()
	}
}
