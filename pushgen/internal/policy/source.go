package policy

import (
	"strings"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Source returns the object that a served policy comes from. The key has no name for
// the policy behind STRICT, which many objects share.
func Source(namespace, name string) fact.Key {
	if name == staticName {
		return fact.Key{Kind: fact.KindPeerAuthentication}
	} else if own, converted := strings.CutPrefix(name, convertedPrefix); converted {
		return fact.Key{Kind: fact.KindPeerAuthentication, Namespace: namespace, Name: own}
	}
	return fact.Key{Kind: fact.KindAuthorizationPolicy, Namespace: namespace, Name: name}
}
