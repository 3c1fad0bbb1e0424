package reach

import (
	"fmt"
	"strings"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// maxAliases bounds a chain of ExternalName Services, which may be a loop.
const maxAliases = 8

// aliasAt returns the ExternalName Service that has a hostname, or nil.
func (m *Mesh) aliasAt(host string) *subject {
	name, rest, _ := strings.Cut(host, ".")
	namespace, rest, _ := strings.Cut(rest, ".")
	key := fact.Key{Kind: fact.KindService, Namespace: namespace, Name: name}
	if m.Aliases[key] == "" || rest != "" && rest != "svc" && rest != "svc."+m.opts.ClusterDomain {
		return nil
	}
	return &subject{sort: aService, key: key, title: key.String(), alias: m.Aliases[key]}
}

// unalias returns the service to which an ExternalName Service leads, and any other subject as it is.
func (in *inquiry) unalias(s *subject) (*subject, error) {
	for n := 0; s.alias != ""; n++ {
		text := fmt.Sprintf("%s has the type ExternalName, and is an alias of %.253s", s.title, s.alias)
		if s = in.resolveHost(s.alias, s.key.Namespace); s == nil {
			return nil, fmt.Errorf("%s, which no Service or ServiceEntry has: ask about its address", text)
		} else if n == maxAliases {
			return nil, fmt.Errorf("%s, in a loop or a chain of more than %d", text, maxAliases)
		}
		in.note("%s.", text)
	}
	return s, nil
}
