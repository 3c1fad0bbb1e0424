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
			converted = hasPort(p, fact.Permissive) || c.Strict && hasPort(p, fact.Disable) // istiod overlooks DISABLE here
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

// Inheritance is what a workload-level PeerAuthentication has above it, under each reading.
type Inheritance struct {
	// Written is what Istio documents: an empty selector counts as none.
	Written Parents
	// Attached is what istiod's workloads inherit, and Converted what it takes
	// them to inherit when it converts port-level modes.
	Attached, Converted Parents
}

// PeerAuthentication converts the port-level modes of a policy. The result is
// nil when there is nothing to enforce.
func (c Converter) PeerAuthentication(key fact.Key, p *fact.PeerAuthentication, above Inheritance) (*security.Authorization, []fact.Finding) {
	v := conversion{Converter: c, key: key}
	v.reportPeerScope(p)
	targeted := !p.Selector.Labels.Empty()
	if key.Namespace == c.Root || !p.Selector.Present || c.Strict && !targeted {
		return nil, v.findings
	}
	written := Converter{Root: c.Root, Strict: true}.enforce(key, p, above.Written, above.Written)
	istiod := Converter{Root: c.Root}.enforce(key, p, above.Converted, above.Attached)
	if targeted {
		v.reportPorts(p, written, istiod)
	}
	groups := istiod.groups
	if c.Strict {
		groups = written.groups
	}
	if len(groups) == 0 {
		return nil, v.findings
	}
	return deny(key.Namespace, convertedPrefix+key.Name, groups...), v.findings
}

// reportPeerScope reports a selector that does not do what it seems to.
func (v *conversion) reportPeerScope(p *fact.PeerAuthentication) {
	targeted, inRoot := !p.Selector.Labels.Empty(), v.key.Namespace == v.Root
	switch {
	case inRoot && targeted:
		v.report(fact.Finding{
			Code: "policy-not-enforced", Effect: "A PeerAuthentication with a selector has no effect in the root namespace.",
			Fix: "Move it to the namespace of the workloads.",
		})
	case !targeted && len(p.Ports) > 0:
		v.report(fact.Finding{
			Code: "policy-not-enforced", Effect: "Its portLevelMtls has no effect without a selector.", Fix: "Give it a selector with labels.",
		})
	}
	if !p.Selector.Present || targeted {
		return
	}
	f := fact.Finding{Code: "empty-selector", Fix: "Remove the selector.", Departs: v.Strict}
	switch {
	case v.Strict && inRoot:
		f.Effect = "Its empty selector counts as none, so it covers the mesh. istiod confines it to the root namespace."
	case v.Strict:
		return // a port-level policy that comes out otherwise says so itself
	case inRoot:
		f.Effect = "Its empty selector confines it to the root namespace: it is not enforced in the rest of the mesh."
	default:
		f.Effect = "Its empty selector makes it the namespace's default, yet port-level policies are converted as if it did not exist."
	}
	v.report(f)
}

// An enforcement is what becomes of a workload-level policy.
type enforcement struct {
	groups []*security.Group
	// static and converted say which policy its workloads list, if any.
	static, converted bool
}

func (c Converter) enforce(key fact.Key, p *fact.PeerAuthentication, parents, inherited Parents) enforcement {
	listed := c.Listed(key, p, inherited.Strict())
	static := listed == c.Root+"/"+staticName
	return enforcement{c.portGroups(p, parents), static, listed != "" && !static}
}

// refuses reports whether a port refuses plaintext.
func (e enforcement) refuses(port uint32) bool {
	spares := func(r *security.Rules) bool {
		m := r.Matches[0]
		return slices.Contains(m.NotDestinationPorts, port) || len(m.DestinationPorts) > 0 && m.DestinationPorts[0] != port
	}
	return e.static || e.converted && slices.ContainsFunc(e.groups, func(g *security.Group) bool { return !slices.ContainsFunc(g.Rules, spares) })
}

// reportPorts reports the ports for which istiod does not do what a policy says.
// The ports of one mode all fare alike, and so do those that it does not list.
func (v *conversion) reportPorts(p *fact.PeerAuthentication, written, istiod enforcement) {
	const unlisted = 1 << 16
	var leaks, stuck []uint32
	for _, mode := range []fact.MTLSMode{fact.Strict, fact.Permissive, fact.Disable} {
		switch all := ports(p, mode); {
		case len(all) == 0 || written.refuses(all[0]) == istiod.refuses(all[0]):
		case mode == fact.Strict:
			leaks = all
		default:
			stuck = append(stuck, all...)
		}
	}
	leaking := fmt.Sprintf("Its STRICT ports %s", somePorts(leaks))
	restLeaks := written.refuses(unlisted) && !istiod.refuses(unlisted)
	if restLeaks {
		leaking = "Its ports that inherit STRICT"
	}
	switch {
	case !restLeaks && len(leaks) == 0:
	case v.Strict:
		v.report(fact.Finding{
			Code: codeAsWritten, Effect: leaking + " must be called with mTLS, as it says. istiod lets plaintext in.", Fix: fixAsWritten, Departs: true,
		})
	default:
		v.report(fact.Finding{
			Code: "mtls-not-enforced", Effect: leaking + " accept plaintext.",
			Fix: "Set a mode other than UNSET on this policy and on a namespace-wide one with no selector, or run with --strict-policy.",
		})
	}
	switch {
	case len(stuck) == 0:
	case v.Strict:
		v.report(fact.Finding{
			Code: "port-opened", Effect: fmt.Sprintf("Its ports %s accept plaintext, as it says. istiod keeps them closed.", somePorts(stuck)),
			Fix: "Make them PERMISSIVE if that is meant, and otherwise remove them.", Departs: true,
		})
	default:
		v.report(fact.Finding{
			Code: "port-stays-closed", Effect: fmt.Sprintf("Its DISABLE ports %s still refuse plaintext, as the inherited STRICT does.", somePorts(stuck)),
			Fix: "Make those ports PERMISSIVE, or set mtls.mode to STRICT on this policy.",
		})
	}
}

func somePorts(numbers []uint32) string {
	const most = 20
	if len(numbers) > most {
		return fmt.Sprintf("%v and %d more", numbers[:most], len(numbers)-most)
	}
	return fmt.Sprint(numbers)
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
