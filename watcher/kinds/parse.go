package kinds

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// ParseKey reads a kind as kubectl spells it, and "namespace/name" or, for a
// cluster-scoped kind, a name.
func ParseKey(kind, path string) (fact.Key, error) {
	word, group, _ := strings.Cut(strings.ToLower(kind), ".")
	if version, rest, _ := strings.Cut(group, "."); strings.HasPrefix(version, "v1") {
		group = rest
	}
	var known []string
	for _, k := range All {
		singular := strings.ToLower(string(k.Name))
		known = append(known, singular)
		named := word == singular || word == k.Resource || word != "" && word == k.ShortName
		if named && (group == "" || group == k.Group) {
			return k.parsePath(path)
		}
	}
	return fact.Key{}, fmt.Errorf("ambit does not read the kind %.64q; it reads %s", kind, strings.Join(known, ", "))
}

func (k *Kind) parsePath(path string) (fact.Key, error) {
	key := fact.Key{Kind: k.Name, Name: path}
	namespace, name, hasNamespace := strings.Cut(path, "/")
	switch {
	case k.ClusterScoped && hasNamespace:
		return key, fmt.Errorf("a %s has no namespace, so give only its name, not %.320q", k.Name, path)
	case k.ClusterScoped:
	case !hasNamespace || len(validation.IsDNS1123Label(namespace)) > 0:
		return key, fmt.Errorf("%.320q is not NAMESPACE/NAME", path)
	default:
		key.Namespace, key.Name = namespace, name
	}
	if len(validation.IsDNS1123Subdomain(key.Name)) > 0 {
		return key, fmt.Errorf("%.320q is not a valid name for the kind %s", key.Name, k.Name)
	}
	return key, nil
}
