package declared

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/internal/base/spell"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// guessNamespace takes a namespace that another repository defines to be in the mesh, unless it is
// Istio's own. It is ambient, unless all that the manifests show has sidecars.
func (b *builder) guessNamespace(name string) {
	if b.facts[namespaceKey(name)] != nil || name == b.reader.MeshKey().Namespace || slices.Contains(b.opts.Enrollment.ExcludeNamespaces, name) {
		return
	}
	b.guessed[name] = true
	labels := map[string]string{corev1.LabelMetadataName: name, fact.LabelDataplaneMode: "ambient"}
	if b.Sidecars && !b.Ambient {
		labels = map[string]string{corev1.LabelMetadataName: name, LabelInjection: "enabled"}
	}
	b.set(namespaceKey(name), &fact.Namespace{Labels: fact.NewLabels(labels)})
}

func (b *builder) noteGuessedNamespaces() {
	const most = 5
	names := slices.Sorted(maps.Keys(b.guessed))
	if len(names) > most {
		names = append(names[:most], fmt.Sprintf("and %d more", len(names)-most))
	}
	mode := "be ambient"
	if b.Sidecars && !b.Ambient {
		mode = "have sidecars, as the others do"
	}
	if len(names) > 0 {
		b.Assumed = append(b.Assumed, "Namespaces that are not defined are taken to "+mode+": "+strings.Join(names, ", ")+".")
	}
}

// An Account is the identity that a principal with all five parts names.
type Account struct{ TrustDomain, Namespace, Name string }

// ParsePrincipal reads "DOMAIN/ns/NAMESPACE/sa/NAME". Any part may have a wildcard.
func ParsePrincipal(text string) (Account, bool) {
	parts := strings.Split(text, "/")
	if len(parts) != 5 || parts[1] != "ns" || parts[3] != "sa" {
		return Account{}, false
	}
	return Account{parts[0], parts[2], parts[4]}, true
}

// guessTrustDomain takes, for want of a mesh ConfigMap, the one trust domain under which the policies name local accounts.
func (b *builder) guessTrustDomain() {
	if b.Configured {
		return
	}
	local, named := map[Account]bool{}, map[string]bool{}
	for _, f := range b.facts {
		if pod, ok := f.(*fact.Pod); ok {
			local[Account{Namespace: pod.Namespace, Name: cmp.Or(pod.ServiceAccount, "default")}] = true
		}
	}
	for _, f := range b.facts {
		p, ok := f.(*fact.AuthorizationPolicy)
		for i := 0; ok && i < len(p.Rules); i++ {
			for _, c := range Conditions(p.Rules[i], fact.SourcePrincipal) {
				for _, text := range slices.Concat(c.Values, c.NotValues) {
					a, _ := ParsePrincipal(text)
					if local[Account{Namespace: a.Namespace, Name: a.Name}] && len(validation.IsDNS1123Subdomain(a.TrustDomain)) == 0 {
						named[a.TrustDomain] = true
					}
				}
			}
		}
	}
	domains := slices.Collect(maps.Keys(named))
	if len(domains) != 1 || spell.Distance(domains[0], b.Config.TrustDomain) <= 2 {
		return
	}
	b.Config = fact.DefaultMesh()
	b.Config.TrustDomain = domains[0]
	b.set(b.reader.MeshKey(), b.Config)
	b.Assumed = append(b.Assumed, "There is no mesh ConfigMap, so the trust domain is taken to be the one that the policies name: "+domains[0]+".")
}

// Conditions returns those of a rule that are about any of some attributes.
func Conditions(rule fact.Rule, attributes ...string) (found []fact.Condition) {
	for _, clause := range rule {
		for _, term := range clause {
			for _, c := range term {
				if slices.Contains(attributes, c.Attribute) {
					found = append(found, c)
				}
			}
		}
	}
	return found
}
