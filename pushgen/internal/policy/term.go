package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A term is a fact.Term under a strict conversion.
//
// Each list of values either keeps out the callers that it matches (a DENY's list,
// an ALLOW's "not" list) or lets them in (the other two). A value that ztunnel
// cannot use is given its plain reading, if it has one, in a list that keeps out,
// and otherwise matches everything there. In a list that lets in it matches
// nothing, unless istiod admits those callers anyway.
type term struct {
	match *security.Match
	// also must hold as well as match.
	also way
	// never says that the term matches no connection, whatever else it has.
	never bool
	// unsupported has the attributes that were left out because ztunnel cannot see them.
	unsupported []string
}

func (v *conversion) term(conditions fact.Term) term {
	t := term{match: &security.Match{}}
	m := t.match
	istiod, _ := v.asIstiod().istiodTerm(conditions)
	// ignored says whether istiod admits callers regardless of the list that lets them
	// in, given how many values it keeps of the positive list.
	ignored := func(kept int) bool {
		if v.deny {
			return isEmpty(istiod)
		}
		return kept == 0 && !isEmpty(istiod)
	}
	for _, c := range conditions {
		switch c.Attribute {
		case fact.DestinationPort:
			m.DestinationPorts, m.NotDestinationPorts = numbers(v, &t, c, ignored(len(istiod.DestinationPorts)), parsePort, v.plainPorts)
		case fact.DestinationIP:
			m.DestinationIps, m.NotDestinationIps = numbers(v, &t, c, ignored(len(istiod.DestinationIps)), usableBlock, plainBlock)
		case fact.SourceIP:
			m.SourceIps, m.NotSourceIps = numbers(v, &t, c, ignored(len(istiod.SourceIps)), usableBlock, plainBlock)
		case fact.SourceNamespace:
			v.addIdentities(&t, c, identityField{isNamespacePattern, strings.ToLower, namespaceGlob, setNamespaces})
		case fact.SourcePrincipal:
			v.addIdentities(&t, c, identityField{isPrincipalPattern, v.plainPrincipal, principalGlob, setPrincipals})
		case fact.SourceServiceAccount:
			v.addIdentities(&t, c, identityField{isAccount, strings.ToLower, v.accountGlob, v.setAccounts})
		case fact.SourceTrustDomain:
			v.addTrustDomains(&t, c)
		default:
			t.unsupported = append(t.unsupported, c.Attribute)
		}
		if c.Attribute == fact.SourceServiceAccount && c.When {
			v.reportRule(codeAsWritten, "has the when key source.serviceAccount, which is enforced. istiod cannot check it.", fixAsWritten)
		}
	}
	return t
}

// slips are the values of one list that ztunnel cannot use as they are written.
type slips struct {
	// read were given their plain reading, and unusable were not.
	read, unusable []string
	// widened were read as a pattern that matches more than they may.
	widened []string
}

func (v *conversion) reportSlips(attribute string, s slips, keepsOut bool) {
	has := func(values []string) string { return fmt.Sprintf("has the %s values %s, ", attribute, some(values)) }
	if len(s.read) > 0 {
		v.reportRule("invalid-value", has(s.read)+"which are not valid. They are enforced as they plainly read.", fixes[attribute])
	}
	if len(s.widened) > 0 {
		v.reportClosed("invalid-value", has(s.widened)+"which ztunnel cannot match exactly. They keep out more callers than they say.", fixes[attribute])
	}
	if len(s.unusable) > 0 {
		effect := "They let nobody in."
		if keepsOut {
			effect = "They keep out everyone whom they could mean, so the item " + v.either("denies more", "allows less") + " than it says."
		}
		v.reportClosed("invalid-value", has(s.unusable)+"which cannot be used. "+effect, fixes[attribute])
	}
}

// numbers converts both lists of a condition on ports or addresses.
func numbers[T any](v *conversion, t *term, c fact.Condition, istiodIgnores bool,
	parse func(string) (T, bool), plain func(string) ([]T, bool),
) (values, notValues []T) {
	convert := func(texts []string, keepsOut bool) (out []T, whole bool) {
		var s slips
		for _, text := range texts {
			if value, ok := parse(text); ok {
				out = append(out, value)
			} else if !keepsOut && !istiodIgnores {
				s.unusable = append(s.unusable, text)
			} else if read, ok := readList(text, plain); ok {
				out, s.read = append(out, read...), append(s.read, text)
			} else {
				s.unusable = append(s.unusable, text)
			}
		}
		v.reportSlips(c.Attribute, s, keepsOut)
		return out, len(s.unusable) == 0
	}
	values, whole := convert(c.Values, v.deny)
	notValues, notWhole := convert(c.NotValues, !v.deny)
	if v.deny && !whole {
		values = nil
	}
	t.never = t.never || !v.deny && (!notWhole || len(values) == 0 && len(c.Values) > 0)
	return values, notValues
}

// An identityField is a field of a source that is matched against the caller's certificate.
type identityField struct {
	// valid reports whether ztunnel can match some caller by a value.
	valid func(string) bool
	// plain corrects the spelling of a value.
	plain func(string) string
	// glob reads a value that has a * where ztunnel takes none.
	glob func(string) (g glob, exact bool)
	set  func(m *security.Match, values, notValues []string)
}

func (v *conversion) addIdentities(t *term, c fact.Condition, field identityField) {
	values, globs := v.identities(c.Attribute, c.Values, field, v.deny)
	notValues, notGlobs := v.identities(c.Attribute, c.NotValues, field, !v.deny)
	t.never = t.never || len(c.Values) > 0 && len(values)+len(globs) == 0
	if len(globs) > 0 {
		// A caller must be among the values, or pass some first test and some second test.
		listed := &security.Match{}
		field.set(listed, values, nil)
		for i := range len(glob{}) {
			anyOf := &security.Rules{}
			if len(values) > 0 {
				anyOf.Matches = append(anyOf.Matches, listed)
			}
			for _, g := range globs {
				anyOf.Matches = append(anyOf.Matches, g[i].passes())
			}
			t.also = append(t.also, anyOf)
		}
		values = nil
	}
	for _, g := range notGlobs {
		t.also = append(t.also, &security.Rules{Matches: []*security.Match{g[0].fails(), g[1].fails()}})
	}
	field.set(t.match, values, notValues)
}

// identities reads one list, as values that ztunnel can take and as globs.
func (v *conversion) identities(attribute string, texts []string, field identityField, keepsOut bool) (values []string, globs []glob) {
	var s slips
	read := texts
	if keepsOut {
		read = nil
		for _, text := range texts {
			items := plainItems(text, field.plain)
			if read = append(read, items...); !slices.Equal(items, []string{text}) {
				s.read = append(s.read, text)
			}
		}
	}
	if attribute == fact.SourcePrincipal {
		read = v.underOtherNames(read, keepsOut)
	}
	var exact []string
	for _, text := range read {
		if field.valid(text) {
			values = append(values, text)
			continue
		}
		// ztunnel takes the empty namespace to be that of every plaintext caller.
		if isPlaintext := text == "" && attribute == fact.SourceNamespace; keepsOut == isPlaintext {
			values = append(values, text) // as istiod sends it
		}
		if !keepsOut {
			s.unusable = append(s.unusable, text)
			continue
		}
		g, isExact := field.glob(text)
		switch globs = append(globs, g); {
		case isExact:
			exact = append(exact, text)
		case g == anyIdentity:
			s.unusable = append(s.unusable, text)
		default:
			s.widened = append(s.widened, text)
		}
	}
	if v.deny && len(globs) > 1 { // the tests of one can then pair up with those of another
		s.widened = append(s.widened, exact...)
	} else {
		s.read = append(s.read, exact...)
	}
	v.reportSlips(attribute, s, keepsOut)
	return values, globs
}

func setNamespaces(m *security.Match, values, notValues []string) {
	m.Namespaces, m.NotNamespaces = patterns(values), patterns(notValues)
}

func setPrincipals(m *security.Match, values, notValues []string) {
	m.Principals, m.NotPrincipals = patterns(values), patterns(notValues)
}

func (v *conversion) setAccounts(m *security.Match, values, notValues []string) {
	m.ServiceAccounts, m.NotServiceAccounts = v.accounts(values), v.accounts(notValues)
}
