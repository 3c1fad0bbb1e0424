package policy

import (
	"fmt"
	"slices"

	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	staticName      = "istio_converted_static_strict"
	convertedPrefix = "converted_peer_authentication_"
)

// A Default is the mode that a namespace or the mesh gives its workloads.
type Default struct {
	// Present says that a policy sets it, even if to UNSET.
	Present bool
	Mode    fact.MTLSMode
}

// Parents are the defaults above a workload-level PeerAuthentication.
type Parents struct {
	Namespace, Mesh Default
}

// Strict reports whether a workload that sets no mode refuses plaintext.
func (p Parents) Strict() bool {
	return p.Namespace.Mode == fact.Strict || p.Namespace.Mode == fact.Unset && p.Mesh.Mode == fact.Strict
}

// Static returns the policy that refuses all plaintext. Workloads share it.
func (c Converter) Static() *security.Authorization {
	return deny(c.Root, staticName, &security.Group{Rules: []*security.Rules{rule(plaintext())}})
}

// Listed returns the name of the policy by which a workload's mTLS mode is
// enforced, or "" for none. p is the workload-level policy that wins, or nil.
func (c Converter) Listed(key fact.Key, p *fact.PeerAuthentication, parentStrict bool) string {
	strict, converted := parentStrict, false
	if p != nil {
		switch {
		case p.Mode == fact.Strict:
			strict, converted = true, hasPort(p, fact.Permissive, fact.Disable)
		case p.Mode == fact.Unset && parentStrict:
			converted = hasPort(p, fact.Permissive) // istiod overlooks DISABLE here
		default:
			strict, converted = false, hasPort(p, fact.Strict)
		}
	}
	switch {
	case converted:
		return key.Namespace + "/" + convertedPrefix + key.Name
	case strict:
		return c.Root + "/" + staticName
	default:
		return ""
	}
}

// PeerAuthentication converts the port-level modes of a policy. The result is
// nil when there is nothing to enforce. parents counts only policies that have
// no selector at all, and inherited is what its workloads really inherit.
func (c Converter) PeerAuthentication(key fact.Key, p *fact.PeerAuthentication, parents, inherited Parents) (*security.Authorization, []fact.Finding) {
	var findings []fact.Finding
	report := func(code, effect, fix string) {
		findings = append(findings, fact.Finding{Code: code, Object: key.String(), Effect: effect, Fix: fix})
	}
	targeted := !p.Selector.Labels.Empty()
	switch {
	case key.Namespace == c.Root && targeted:
		report("policy-not-enforced", "A PeerAuthentication with a selector has no effect in the root namespace.",
			"Move it to the namespace of the workloads.")
	case !targeted && len(p.Ports) > 0:
		report("policy-not-enforced", "Its portLevelMtls has no effect without a selector.", "Give it a selector with labels.")
	}
	if p.Selector.Present && !targeted && !c.Strict {
		effect := "Its empty selector makes it the namespace's default, yet port-level policies are converted as if it did not exist."
		if key.Namespace == c.Root {
			effect = "Its empty selector confines it to the root namespace: it is not enforced in the rest of the mesh."
		}
		report("empty-selector", effect, "Remove the selector, or run with --strict-policy.")
	}
	if key.Namespace == c.Root || !p.Selector.Present || c.Strict && !targeted {
		return nil, findings
	}

	groups := c.portGroups(p, parents)
	listed := c.Listed(key, p, inherited.Strict())
	name := convertedPrefix + key.Name
	switch {
	case !targeted:
	case listed == key.Namespace+"/"+name && len(groups) == 0:
		effect := fmt.Sprintf("Its STRICT ports %v accept plaintext", ports(p, fact.Strict))
		if p.Mode == fact.Unset && inherited.Strict() {
			effect = "Every port of its workloads accepts plaintext, though they inherit STRICT"
		}
		report("mtls-not-enforced", effect+": the workloads name a converted policy that is never sent.",
			"Set a mode other than UNSET on this policy and on a namespace-wide one with no selector, or run with --strict-policy.")
	case p.Mode == fact.Unset && listed == c.Root+"/"+staticName && hasPort(p, fact.Disable):
		report("port-stays-closed", fmt.Sprintf("Its DISABLE ports %v still refuse plaintext, as the inherited STRICT does.", ports(p, fact.Disable)),
			"Make those ports PERMISSIVE, or set mtls.mode to STRICT on this policy.")
	}
	if len(groups) == 0 {
		return nil, findings
	}
	return deny(key.Namespace, name, groups...), findings
}

// portGroups returns the connections that a workload-level policy refuses.
func (c Converter) portGroups(p *fact.PeerAuthentication, parents Parents) (groups []*security.Group) {
	strictByMesh := parents.Strict() && parents.Namespace.Mode != fact.Strict
	if p.Mode != fact.Strict && (p.Mode != fact.Unset || !parents.Strict()) {
		if strictByMesh && !c.Strict {
			return nil // istiod takes these ports to be covered by the mesh's policy, which is not listed
		}
		for _, port := range ports(p, fact.Strict) {
			match := plaintext()
			match.DestinationPorts = []uint32{port}
			groups = append(groups, &security.Group{Rules: []*security.Rules{rule(match)}})
		}
		return groups
	}

	open := ports(p, fact.Permissive, fact.Disable)
	if len(open) == 0 || p.Mode == fact.Unset && strictByMesh && parents.Namespace.Present && !c.Strict {
		return nil // in the second case istiod takes the namespace's UNSET for an open mode
	}
	group := &security.Group{}
	if p.Mode == fact.Strict {
		group.Rules = append(group.Rules, rule(plaintext()))
	}
	for _, port := range open {
		group.Rules = append(group.Rules, rule(&security.Match{NotDestinationPorts: []uint32{port}}))
	}
	if parents.Strict() {
		group.Rules = append(group.Rules, rule(plaintext()))
	}
	return []*security.Group{group}
}

func ports(p *fact.PeerAuthentication, modes ...fact.MTLSMode) (numbers []uint32) {
	for _, port := range p.Ports {
		if slices.Contains(modes, port.Mode) {
			numbers = append(numbers, port.Port)
		}
	}
	return numbers
}

func hasPort(p *fact.PeerAuthentication, modes ...fact.MTLSMode) bool {
	return slices.ContainsFunc(p.Ports, func(port fact.PortMode) bool { return slices.Contains(modes, port.Mode) })
}

// plaintext matches a connection that has no identity.
func plaintext() *security.Match {
	return &security.Match{NotPrincipals: []*security.StringMatch{{MatchType: &security.StringMatch_Presence{}}}}
}

func rule(m *security.Match) *security.Rules { return &security.Rules{Matches: []*security.Match{m}} }

func deny(namespace, name string, groups ...*security.Group) *security.Authorization {
	return &security.Authorization{
		Name: name, Namespace: namespace, Scope: security.Scope_WORKLOAD_SELECTOR, Action: security.Action_DENY, Groups: groups,
	}
}
