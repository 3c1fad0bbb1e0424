package kinds

import "github.com/ambit-mesh/ambit/watcher/fact"

// Remote has the rows that are read from a remote cluster. It must not be changed.
var Remote = []*Kind{
	Named(fact.KindNamespace), Named(fact.KindNode), Named(fact.KindRuntimeClass), Named(fact.KindGateway),
	Named(fact.KindService), Named(fact.KindPod), Named(fact.KindEndpointSlice),
}

// RemoteSecret is the kind that names remote clusters. It is not in All: no manifest or recording may hold one.
var RemoteSecret = &Kind{Name: fact.KindSecret, Resource: "secrets", goType: readBy(fact.Reader.ReadRemoteSecret, nil)}
