package clustergen

import (
	securityapi "istio.io/api/security/v1beta1"
	typeapi "istio.io/api/type/v1beta1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

const gatewayGroup = "gateway.networking.k8s.io"

var (
	policyPorts      = []string{"80", "8080", "8081", "9090", "0", "70000", "http", "8080-8081"}
	policyIPs        = []string{"10.0.0.0/28", "10.0.0.17/28", "10.0.0.1", "fd00:10::/64", "0.0.0.0/0", "10.0.0.300", "10.0.0.2 "}
	policyNamespaces = []string{"ns-a", "ns-b", "ns-*", "*-b", "*"}
	policyPrincipals = []string{"cluster.local/ns/ns-a/sa/web", "cluster.local/ns/ns-b/*", "*/sa/api", "example.org/ns/ns-a/sa/web", "*", "cluster.local/ns/*/sa/web"}
	policyAccounts   = []string{"web", "ns-a/api", "ns-b/default"}
	policyDomains    = []string{"cluster.local", "example.org", "*.org", "cluster.*", "*"}
)

func (c *Cluster) policySelector(percent int) *typeapi.WorkloadSelector {
	switch {
	case c.chance(12):
		return pick(c, &typeapi.WorkloadSelector{}, &typeapi.WorkloadSelector{MatchLabels: map[string]string{}})
	case c.chance(percent):
		return &typeapi.WorkloadSelector{MatchLabels: c.selector()}
	}
	return nil
}

func (c *Cluster) createAuthorization() {
	p := &securityv1.AuthorizationPolicy{ObjectMeta: c.meta(fact.KindAuthorizationPolicy, "authz-1", "authz-2", "authz-3", "authz-4")}
	c.varyAuthorization(p)
	c.create(p, securityv1.SchemeGroupVersion)
}

func (c *Cluster) editAuthorization(p *securityv1.AuthorizationPolicy) {
	c.varyAuthorization(p)
	c.put(p)
}

func (c *Cluster) varyAuthorization(p *securityv1.AuthorizationPolicy) {
	spec := &p.Spec
	c.vary(p,
		func() {
			spec.Selector, spec.TargetRefs = c.policySelector(60), nil
			if c.chance(20) {
				spec.Selector, spec.TargetRefs = nil, []*typeapi.PolicyTargetReference{pick(c,
					&typeapi.PolicyTargetReference{Kind: "Service", Name: "web"},
					&typeapi.PolicyTargetReference{Group: gatewayGroup, Kind: "Gateway", Name: "wp-1"},
					&typeapi.PolicyTargetReference{Group: gatewayGroup, Kind: "GatewayClass", Name: "istio-waypoint"},
				)}
			}
		},
		func() {
			spec.Rules = nil
			for range pick(c, 0, 1, 1, 1, 2, 3) {
				spec.Rules = append(spec.Rules, c.rule())
			}
		},
		func() {
			spec.Action = pick(c, fact.Allow, fact.Deny)
			if c.chance(8) {
				spec.Action = pick(c, securityapi.AuthorizationPolicy_AUDIT, securityapi.AuthorizationPolicy_CUSTOM)
			}
			c.set(&p.Annotations, "istio.io/dry-run", 10, "true", "1", "false", "yes")
			c.set(&p.Labels, fact.LabelRevision, 5, "other")
		},
	)
}

// values returns a few of the items, percent times in a hundred.
func (c *Cluster) values(percent int, items ...string) []string {
	return maybe(c, percent, some(c, 1, min(2, len(items)), items...))
}

func (c *Cluster) rule() *securityapi.Rule {
	rule := &securityapi.Rule{}
	for range pick(c, 0, 1, 1, 2) {
		rule.From = append(rule.From, &securityapi.Rule_From{Source: c.source()})
	}
	for range pick(c, 0, 0, 1, 1, 2) {
		rule.To = append(rule.To, &securityapi.Rule_To{Operation: &securityapi.Operation{
			Ports: c.values(70, policyPorts...), NotPorts: c.values(20, policyPorts...),
			Methods: c.values(12, "GET"), NotPaths: c.values(4, "/admin"), Hosts: c.values(4, "a.example.com"),
		}})
	}
	for range pick(c, 0, 0, 0, 1, 2) {
		when := pick(c,
			&securityapi.Condition{Key: fact.DestinationPort, Values: policyPorts},
			&securityapi.Condition{Key: fact.DestinationIP, Values: policyIPs},
			&securityapi.Condition{Key: fact.SourceIP, Values: policyIPs},
			&securityapi.Condition{Key: fact.SourceNamespace, Values: policyNamespaces},
			&securityapi.Condition{Key: fact.SourcePrincipal, Values: policyPrincipals},
			&securityapi.Condition{Key: fact.SourceServiceAccount, Values: policyAccounts},
			&securityapi.Condition{Key: "request.headers[x-user]", Values: []string{"admin"}},
		)
		when.Values, when.NotValues = c.values(80, when.GetValues()...), c.values(30, when.GetValues()...)
		rule.When = append(rule.When, when)
	}
	return rule
}

func (c *Cluster) source() *securityapi.Source {
	s := &securityapi.Source{
		IpBlocks: c.values(25, policyIPs...), NotIpBlocks: c.values(10, policyIPs...),
		TrustDomains: c.values(8, policyDomains...), NotTrustDomains: c.values(5, policyDomains...),
		RequestPrincipals: c.values(6, "*"), NotRemoteIpBlocks: c.values(3, "10.0.0.0/8"),
	}
	// The API refuses service accounts beside namespaces or principals.
	if c.chance(20) {
		s.ServiceAccounts, s.NotServiceAccounts = c.values(80, policyAccounts...), c.values(30, policyAccounts...)
		return s
	}
	s.Namespaces, s.NotNamespaces = c.values(45, policyNamespaces...), c.values(12, policyNamespaces...)
	s.Principals, s.NotPrincipals = c.values(40, policyPrincipals...), c.values(12, policyPrincipals...)
	return s
}

func (c *Cluster) createPeerAuthentication() {
	p := &securityv1.PeerAuthentication{ObjectMeta: c.meta(fact.KindPeerAuthentication, "peer-1", "peer-2", "peer-3", "peer-4")}
	if c.chance(15) {
		p.Namespace = systemNamespace
	}
	c.varyPeerAuthentication(p)
	c.create(p, securityv1.SchemeGroupVersion)
}

func (c *Cluster) editPeerAuthentication(p *securityv1.PeerAuthentication) {
	c.varyPeerAuthentication(p)
	c.put(p)
}

func (c *Cluster) varyPeerAuthentication(p *securityv1.PeerAuthentication) {
	spec := &p.Spec
	mode := func() *securityapi.PeerAuthentication_MutualTLS {
		return &securityapi.PeerAuthentication_MutualTLS{Mode: pick(c, fact.Unset, fact.Disable, fact.Permissive, fact.Strict, fact.Strict)}
	}
	c.vary(p,
		func() {
			if spec.Selector = c.policySelector(65); p.Namespace == systemNamespace && c.chance(70) {
				spec.Selector = nil
			}
		},
		func() { spec.Mtls = maybe(c, 85, mode()) },
		func() {
			spec.PortLevelMtls = map[uint32]*securityapi.PeerAuthentication_MutualTLS{}
			for _, port := range some[uint32](c, 0, 3, 80, 8080, 8081, 9090) {
				spec.PortLevelMtls[port] = mode()
			}
		},
	)
	// The API refuses port-level modes without a selector.
	if len(spec.GetSelector().GetMatchLabels()) == 0 || len(spec.GetPortLevelMtls()) == 0 {
		spec.PortLevelMtls = nil
	}
}
