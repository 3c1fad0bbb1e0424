package fact

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	securityapi "istio.io/api/security/v1beta1"
	typeapi "istio.io/api/type/v1beta1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
)

// A Selector is a policy's choice of workloads. istiod tells three ways of
// leaving it empty apart, so they are kept apart here.
type Selector struct {
	// Present is true for any selector, "selector: {}" included.
	Present bool
	// HasLabels is true when matchLabels is given, "matchLabels: {}" included.
	HasLabels bool
	Labels    Labels
}

func newSelector(s *typeapi.WorkloadSelector) Selector {
	return Selector{Present: s != nil, HasLabels: s.GetMatchLabels() != nil, Labels: NewLabels(s.GetMatchLabels())}
}

// An Action is what an AuthorizationPolicy does with the requests it matches.
type Action = securityapi.AuthorizationPolicy_Action

// The actions of an AuthorizationPolicy. ztunnel can take the first two.
const (
	Allow  = securityapi.AuthorizationPolicy_ALLOW
	Deny   = securityapi.AuthorizationPolicy_DENY
	Audit  = securityapi.AuthorizationPolicy_AUDIT
	Custom = securityapi.AuthorizationPolicy_CUSTOM
)

// An AuthorizationPolicy is enforced by ztunnel or, if it has Targets, by a
// waypoint or a gateway.
type AuthorizationPolicy struct {
	Revision Revision
	Age      Age
	Selector Selector
	// Targets are the objects that its targetRefs name.
	Targets []Key
	Action  Action
	DryRun  bool
	// BadDryRun is a value of the annotation istio.io/dry-run that is not a
	// boolean, in quotes. Such a policy is enforced.
	BadDryRun string
	// Rules are alternatives.
	Rules []Rule
}

// A Rule matches when all of its clauses do: "to", "from", then each "when".
type Rule []Clause

// A Clause matches when one of its terms does.
type Clause []Term

// A Term matches when all of its conditions hold.
type Term []Condition

// A Condition constrains one attribute of a request.
type Condition struct {
	// Attribute is spelled as a "when" key, such as "source.ip".
	Attribute string
	// When says that the condition was written under "when".
	When      bool
	Values    []string
	NotValues []string
}

// The attributes that can be decided from a connection alone.
const (
	DestinationPort      = "destination.port"
	DestinationIP        = "destination.ip"
	SourceIP             = "source.ip"
	SourceNamespace      = "source.namespace"
	SourcePrincipal      = "source.principal"
	SourceServiceAccount = "source.serviceAccount"
	SourceTrustDomain    = "source.trustDomain"
)

// ReadAuthorizationPolicy returns an *AuthorizationPolicy.
func (Reader) ReadAuthorizationPolicy(p *securityv1.AuthorizationPolicy) (Fact, error) {
	f := &AuthorizationPolicy{
		Revision: revisionOf(p.Labels), Age: ageOf(p.CreationTimestamp.Time), Selector: newSelector(p.Spec.GetSelector()), Action: p.Spec.GetAction(),
	}
	if text, set := p.Annotations["istio.io/dry-run"]; set {
		var err error
		if f.DryRun, err = strconv.ParseBool(text); err != nil {
			f.BadDryRun = fmt.Sprintf("%.64q", text)
		}
	}
	refs := p.Spec.GetTargetRefs()
	if ref := p.Spec.GetTargetRef(); ref != nil && len(refs) == 0 {
		refs = []*typeapi.PolicyTargetReference{ref}
	}
	for _, ref := range refs {
		f.Targets = append(f.Targets, Key{Kind: Kind(ref.GetKind()), Namespace: p.Namespace, Name: ref.GetName()})
	}
	for _, r := range p.Spec.GetRules() {
		var rule Rule
		var to, from Clause
		for _, t := range r.GetTo() {
			to = append(to, operationTerm(t.GetOperation()))
		}
		for _, s := range r.GetFrom() {
			from = append(from, sourceTerm(s.GetSource()))
		}
		for _, clause := range []Clause{to, from} {
			if len(clause) > 0 {
				rule = append(rule, clause)
			}
		}
		for _, w := range r.GetWhen() {
			rule = append(rule, Clause{Term{{w.GetKey(), true, w.GetValues(), w.GetNotValues()}}})
		}
		f.Rules = append(f.Rules, rule)
	}
	return f, nil
}

func (t Term) with(attribute string, values, notValues []string) Term {
	if len(values)+len(notValues) == 0 {
		return t
	}
	return append(t, Condition{Attribute: attribute, Values: values, NotValues: notValues})
}

func operationTerm(o *securityapi.Operation) Term {
	return Term(nil).
		with(DestinationPort, o.GetPorts(), o.GetNotPorts()).
		with("hosts", o.GetHosts(), o.GetNotHosts()).
		with("methods", o.GetMethods(), o.GetNotMethods()).
		with("paths", o.GetPaths(), o.GetNotPaths())
}

func sourceTerm(s *securityapi.Source) Term {
	return Term(nil).
		with(SourceIP, s.GetIpBlocks(), s.GetNotIpBlocks()).
		with(SourceNamespace, s.GetNamespaces(), s.GetNotNamespaces()).
		with(SourcePrincipal, s.GetPrincipals(), s.GetNotPrincipals()).
		with(SourceServiceAccount, s.GetServiceAccounts(), s.GetNotServiceAccounts()).
		with(SourceTrustDomain, s.GetTrustDomains(), s.GetNotTrustDomains()).
		with("requestPrincipals", s.GetRequestPrincipals(), s.GetNotRequestPrincipals()).
		with("remoteIpBlocks", s.GetRemoteIpBlocks(), s.GetNotRemoteIpBlocks())
}

// An MTLSMode says whether plaintext connections are accepted.
type MTLSMode = securityapi.PeerAuthentication_MutualTLS_Mode

// The modes of a PeerAuthentication.
const (
	Unset      = securityapi.PeerAuthentication_MutualTLS_UNSET
	Disable    = securityapi.PeerAuthentication_MutualTLS_DISABLE
	Permissive = securityapi.PeerAuthentication_MutualTLS_PERMISSIVE
	Strict     = securityapi.PeerAuthentication_MutualTLS_STRICT
)

// A PeerAuthentication sets the mTLS mode of a mesh, a namespace or some workloads.
type PeerAuthentication struct {
	Revision Revision
	Age      Age
	Selector Selector
	Mode     MTLSMode
	// Ports are in ascending order.
	Ports []PortMode
}

// A PortMode is the mTLS mode of one workload port.
type PortMode struct {
	Port uint32
	Mode MTLSMode
}

// ReadPeerAuthentication returns a *PeerAuthentication.
func (Reader) ReadPeerAuthentication(p *securityv1.PeerAuthentication) (Fact, error) {
	f := &PeerAuthentication{
		Revision: revisionOf(p.Labels),
		Age:      ageOf(p.CreationTimestamp.Time),
		Selector: newSelector(p.Spec.GetSelector()),
		Mode:     p.Spec.GetMtls().GetMode(),
	}
	for port, mtls := range p.Spec.GetPortLevelMtls() {
		f.Ports = append(f.Ports, PortMode{port, mtls.GetMode()})
	}
	slices.SortFunc(f.Ports, func(a, b PortMode) int { return cmp.Compare(a.Port, b.Port) })
	// ztunnel would cut a larger number to 16 bits, and so open or close another port.
	if n := len(f.Ports); n > 0 && f.Ports[n-1].Port > 65535 {
		return nil, fmt.Errorf("portLevelMtls has port %d, which is above 65535", f.Ports[n-1].Port)
	}
	return f, nil
}
