package access

import (
	"fmt"
	"slices"

	"github.com/ambit-mesh/ambit/proto/istio/security"
)

// An Attribute is something that a policy can ask of a connection.
type Attribute uint8

// The attributes of a connection.
const (
	Caller Attribute = iota
	SourceIP
	DestinationIP
	Port
)

// A Miss is a field of a policy that keeps it from matching a connection.
type Miss struct {
	Attribute Attribute
	// Field is as an AuthorizationPolicy spells it. It is "" for an item that matches nothing.
	Field  string
	Values []string
}

// Misses returns the fewest fields that keep a group from matching, and none if it matches.
func (c Connection) Misses(g *security.Group) (all []Miss) {
	for _, r := range g.GetRules() {
		var fewest []Miss
		for i, m := range r.GetMatches() {
			if misses := c.missesOf(m); i == 0 || len(misses) < len(fewest) {
				fewest = misses
			}
		}
		all = append(all, fewest...)
	}
	return all
}

func (c Connection) missesOf(m *security.Match) (misses []Miss) {
	if c.satisfies(m) {
		return nil
	}
	try := func(attribute Attribute, field string, alone *security.Match, values []string) {
		if len(values) > 0 && !c.satisfies(alone) {
			misses = append(misses, Miss{attribute, field, values})
		}
	}
	port := func(p uint32) string { return fmt.Sprint(p) }
	block := func(a *security.Address) string { return Range(a).String() }
	account := func(a *security.ServiceAccountMatch) string { return a.GetNamespace() + "/" + a.GetServiceAccount() }
	try(Caller, "principals", &security.Match{Principals: m.Principals}, texts(m.Principals, pattern))
	try(Caller, "notPrincipals", &security.Match{NotPrincipals: m.NotPrincipals}, texts(m.NotPrincipals, pattern))
	try(Caller, "namespaces", &security.Match{Namespaces: m.Namespaces}, texts(m.Namespaces, pattern))
	try(Caller, "notNamespaces", &security.Match{NotNamespaces: m.NotNamespaces}, texts(m.NotNamespaces, pattern))
	try(Caller, "serviceAccounts", &security.Match{ServiceAccounts: m.ServiceAccounts}, texts(m.ServiceAccounts, account))
	try(Caller, "notServiceAccounts", &security.Match{NotServiceAccounts: m.NotServiceAccounts}, texts(m.NotServiceAccounts, account))
	try(SourceIP, "ipBlocks", &security.Match{SourceIps: m.SourceIps}, texts(m.SourceIps, block))
	try(SourceIP, "notIpBlocks", &security.Match{NotSourceIps: m.NotSourceIps}, texts(m.NotSourceIps, block))
	try(DestinationIP, "destination.ip values", &security.Match{DestinationIps: m.DestinationIps}, texts(m.DestinationIps, block))
	try(DestinationIP, "destination.ip notValues", &security.Match{NotDestinationIps: m.NotDestinationIps}, texts(m.NotDestinationIps, block))
	try(Port, "ports", &security.Match{DestinationPorts: m.DestinationPorts}, texts(m.DestinationPorts, port))
	try(Port, "notPorts", &security.Match{NotDestinationPorts: m.NotDestinationPorts}, texts(m.NotDestinationPorts, port))
	if len(misses) == 0 {
		return []Miss{{}}
	}
	return misses
}

func texts[T any](values []T, text func(T) string) []string {
	out := slices.Grow([]string(nil), len(values))
	for _, v := range values {
		out = append(out, text(v))
	}
	return out
}

// pattern returns a match as a policy spells it.
func pattern(m *security.StringMatch) string {
	if _, exact := m.GetMatchType().(*security.StringMatch_Exact); exact {
		return m.GetExact()
	}
	return m.GetPrefix() + "*" + m.GetSuffix()
}
