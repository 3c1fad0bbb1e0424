package policy

import (
	"fmt"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// defaultTrustDomain, in a principal, stands for the mesh's trust domain whatever that is.
const defaultTrustDomain = "cluster.local"

// trustDomains returns every name of the mesh's trust domain, its own first.
func (c Converter) trustDomains() []string { return append([]string{c.TrustDomain}, c.Aliases...) }

// fits reports whether a trust domain fits a pattern that may have * anywhere.
func fits(domain, pattern string) bool {
	if !strings.ContainsAny(pattern, `*?[\`) {
		return domain == pattern
	}
	matched, _ := path.Match(pattern, domain) // a malformed pattern matches nothing
	return matched
}

// isOurs reports whether a principal names the mesh's trust domain at a sidecar, where
// only one with all five parts is read as naming a trust domain.
func (c Converter) isOurs(principal string) bool {
	domain, rest, _ := strings.Cut(principal, "/")
	if domain == "*" || strings.Count(rest, "/") != 3 {
		return false
	}
	fitting := func(name string) bool { return fits(name, domain) }
	return domain == defaultTrustDomain || fitting(c.TrustDomain) || slices.ContainsFunc(c.Aliases, fitting)
}

// atSidecar yields the principals that one stands for at a sidecar.
func (c Converter) atSidecar(principal string, known []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		domain, rest, _ := strings.Cut(principal, "/")
		isOurs, isPattern := c.isOurs(principal), strings.Contains(domain, "*")
		if (!isOurs || isPattern) && !yield(principal) || !isOurs {
			return
		}
		for _, name := range known {
			if (!isPattern || !fits(name, domain)) && !yield(name+"/"+rest) {
				return
			}
		}
	}
}

// otherNames returns the principals that stand at a sidecar for one which the list
// lacks, and those of them that thereby miss the mesh's own callers.
func (c Converter) otherNames(principals []string) (missed, lost []string) {
	if c.TrustDomain == defaultTrustDomain && len(c.Aliases) == 0 {
		return nil, nil
	}
	known, listed := c.trustDomains(), map[string]bool{}
	for _, p := range principals {
		listed[p] = true
	}
	for _, p := range principals {
		for name := range c.atSidecar(p, known) {
			if listed[name] {
				continue
			}
			if missed = append(missed, p); strings.HasPrefix(name, c.TrustDomain+"/") {
				lost = append(lost, p)
			}
			break
		}
	}
	return missed, lost
}

func (v *conversion) fixDomain() string {
	return fmt.Sprintf("List each principal under the trust domains that it is meant for. The mesh's is %s.", v.TrustDomain)
}

// underOtherNames gives principals the meaning that they have at a sidecar, but
// not in the positive list of an ALLOW, where that would let new callers in.
func (v *conversion) underOtherNames(principals []string, keepsOut bool) []string {
	if !v.deny && !keepsOut {
		v.reportOtherNames(principals, false)
		return principals
	}
	v.reportDefaultPrefixes(principals)
	missed, _ := v.otherNames(principals)
	if len(missed) == 0 {
		return principals
	}
	v.reportRule("trust-domain-alias", fmt.Sprintf("has the principals %s. As at a sidecar, they match callers of the trust domains %s. istiod takes them literally.",
		some(missed), some(v.trustDomains())), v.fixDomain())
	var read []string
	known := v.trustDomains()
	for _, p := range principals {
		read = slices.AppendSeq(read, v.atSidecar(p, known))
	}
	return read
}

// reportOtherNames reports principals that are sent as written, and so mean less than at a sidecar.
func (v *conversion) reportOtherNames(principals []string, keepsOut bool) {
	const effect = "has the principals %s, which are taken literally. Unlike at a sidecar, they do not %s callers under %s."
	v.reportDefaultPrefixes(principals)
	switch missed, lost := v.otherNames(principals); {
	case keepsOut && len(missed) > 0:
		v.reportRule("trust-domain-alias", fmt.Sprintf(effect, some(missed), "keep out", "the other names of the trust domain"), v.fixDomain())
	case len(lost) > 0:
		v.reportClosed("trust-domain-alias", fmt.Sprintf(effect, some(lost), "let in", "the mesh's trust domain"), v.fixDomain())
	}
}

// reportDefaultPrefixes reports patterns such as cluster.local/ns/shop/* in a mesh
// that has another trust domain. A sidecar takes those literally too.
func (v *conversion) reportDefaultPrefixes(principals []string) {
	if slices.Contains(v.trustDomains(), defaultTrustDomain) {
		return
	}
	var literal []string
	for _, p := range principals {
		if strings.HasPrefix(p, defaultTrustDomain+"/") && strings.HasSuffix(p, "*") && strings.Count(p, "/") < 4 {
			literal = append(literal, p)
		}
	}
	if len(literal) > 0 && !slices.ContainsFunc(principals, func(p string) bool { return strings.HasPrefix(p, v.TrustDomain+"/") }) {
		v.reportRule("trust-domain-alias", fmt.Sprintf("has the principals %s, which match no caller of this mesh, here or at a sidecar.", some(literal)), v.fixDomain())
	}
}

var (
	isDomainPrefix  = whole(`\*|` + domainSyntax + `\*?`)
	isDomainPattern = whole(`(\*|` + domainSyntax + `)+`)
)

// A domainList is a list of trust domains in terms of principals.
type domainList struct {
	// principals match callers that the list matches.
	principals []string
	// inexact says that the list may match others too, though none of spared.
	inexact bool
	spared  []string
}

// domains reads a list of trust domains. ztunnel cannot match one by its suffix,
// so such a pattern is tried on the mesh's own, and all others are kept out.
func (v *conversion) domains(texts []string, keepsOut bool) (list domainList) {
	var s slips
	known := v.trustDomains()
	matched := map[string]bool{}
	for _, text := range texts {
		items := plainItems(text, v.plainPrincipal)
		if !slices.Equal(items, []string{text}) {
			s.read = append(s.read, text)
		}
		for _, item := range items {
			aliased := (v.deny || keepsOut) && slices.Contains(known, item)
			for _, name := range known {
				if aliased || fits(name, item) {
					if matched[name] = true; aliased || !isDomainPrefix(item) {
						list.principals = append(list.principals, name+"/*")
					}
				}
			}
			switch {
			case aliased:
			case !isDomainPattern(item):
				s.unusable = append(s.unusable, text)
			case !isDomainPrefix(item):
				s.widened = append(s.widened, text)
			case strings.HasSuffix(item, "*"):
				list.principals = append(list.principals, item)
			default:
				list.principals = append(list.principals, item+"/*")
			}
		}
	}
	list.inexact = len(s.unusable)+len(s.widened) > 0
	for _, name := range known {
		if !matched[name] && len(s.unusable) == 0 {
			list.spared = append(list.spared, name+"/*")
		}
	}
	v.reportSlips(fact.SourceTrustDomain, s, keepsOut)
	return list
}

// addTrustDomains expresses trust domains as principals. A source's principals
// come before its trust domains, so they are in the match already.
func (v *conversion) addTrustDomains(t *term, c fact.Condition) {
	v.reportRule(codeAsWritten, "has trust domains, which are enforced. istiod ignores them.", fixAsWritten)
	is, not := v.domains(c.Values, v.deny), v.domains(c.NotValues, !v.deny)
	t.never = t.never || !v.deny && len(c.Values) > 0 && len(is.principals) == 0
	switch {
	case v.deny && is.inexact:
		is.principals, not.principals = []string{"*"}, append(not.principals, is.spared...)
	case !v.deny && not.inexact:
		anyOf := rule(plaintext())
		if len(not.spared) > 0 {
			anyOf.Matches = append(anyOf.Matches, &security.Match{Principals: patterns(not.spared)})
		}
		t.also = append(t.also, anyOf)
	}
	t.match.NotPrincipals = append(t.match.NotPrincipals, patterns(not.principals)...)
	if len(t.match.Principals) == 0 {
		t.match.Principals = patterns(is.principals)
	} else if len(is.principals) > 0 {
		t.also = append(t.also, rule(&security.Match{Principals: patterns(is.principals)}))
	}
}
