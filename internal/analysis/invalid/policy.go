package invalid

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	securityapi "istio.io/api/security/v1beta1"
	typeapi "istio.io/api/type/v1beta1"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

func (c *checker) peerAuthentication(p *securityapi.PeerAuthentication) {
	const field = "spec.portLevelMtls"
	labels, ports := p.GetSelector().GetMatchLabels(), p.GetPortLevelMtls()
	c.selector("spec.selector.matchLabels", labels)
	c.refuse(len(ports) > 0 && len(labels) == 0, field, "it needs a selector with labels")
	c.refuse(ports != nil && len(ports) == 0, field, "it has no port; add one, or remove the field")
	for _, port := range slices.Sorted(maps.Keys(ports)) {
		c.port(field, port)
	}
}

func (c *checker) authorization(p *securityapi.AuthorizationPolicy) {
	c.selector("spec.selector.matchLabels", p.GetSelector().GetMatchLabels())
	hasRef, hasRefs := p.GetTargetRef() != nil, len(p.GetTargetRefs()) > 0
	c.refuse(hasRef && hasRefs || p.GetSelector() != nil && (hasRef || hasRefs), "spec", "give only one of selector, targetRef and targetRefs")
	if hasRef {
		c.target("spec.targetRef", p.GetTargetRef())
	}
	for i, ref := range p.GetTargetRefs() {
		c.target(index("spec.targetRefs", i), ref)
	}

	custom := p.GetAction() == fact.Custom
	c.refuse(len(p.GetRules()) == 0 && (custom || p.GetAction() == fact.Deny), "spec.rules",
		"a "+p.GetAction().String()+" policy with no rules never applies; to match everything, give it the rule {}")
	c.refuse(custom && p.GetProvider().GetName() == "", "spec.provider.name", "a CUSTOM policy needs one")
	c.refuse(!custom && p.GetProvider() != nil, "spec.provider", "only a CUSTOM policy takes one")
	for i, rule := range p.GetRules() {
		c.rule(index("spec.rules", i), rule, custom)
	}
}

var targetGroups = map[string][]string{
	"Service": {"", "core"}, "ServiceEntry": {"networking.istio.io"},
	"Gateway": {"gateway.networking.k8s.io"}, "GatewayClass": {"gateway.networking.k8s.io"},
}

func (c *checker) target(field string, ref *typeapi.PolicyTargetReference) {
	c.refuse(ref.GetName() == "", field, "it needs a name")
	c.refuse(ref.GetNamespace() != "", field, "it takes no namespace, since a target is in the policy's own")
	if groups := targetGroups[ref.GetKind()]; groups == nil {
		c.refuse(true, field, fmt.Sprintf("the kind %.100q is none of Service, ServiceEntry, Gateway and GatewayClass", ref.GetKind()))
	} else {
		c.refuse(!slices.Contains(groups, ref.GetGroup()), field, fmt.Sprintf("the group of a %s is %q, not %.100q", ref.GetKind(), groups[0], ref.GetGroup()))
	}
}

// An attribute is a field of a source or an operation together with its "not" form, or a "when" key.
type attribute struct {
	name        string
	values, not []string
	syntax      syntax
	// identity says that it is about who the caller is, which a CUSTOM policy cannot ask.
	identity bool
}

const (
	needsIdentity = "a CUSTOM policy cannot match the caller's identity"
	maxAccounts   = 16
)

func (c *checker) rule(field string, rule *securityapi.Rule, custom bool) {
	c.refuse(rule == nil, field, "it is null")
	for i, from := range rule.GetFrom() {
		s, field := from.GetSource(), index(field+".from", i)+".source"
		c.item(field, custom,
			attribute{"principals", s.GetPrincipals(), s.GetNotPrincipals(), anyText, true},
			attribute{"requestPrincipals", s.GetRequestPrincipals(), s.GetNotRequestPrincipals(), anyText, true},
			attribute{"namespaces", s.GetNamespaces(), s.GetNotNamespaces(), anyText, true},
			attribute{"serviceAccounts", s.GetServiceAccounts(), s.GetNotServiceAccounts(), account, true},
			attribute{"trustDomains", s.GetTrustDomains(), s.GetNotTrustDomains(), trustDomain, true},
			attribute{"ipBlocks", s.GetIpBlocks(), s.GetNotIpBlocks(), block, false},
			attribute{"remoteIpBlocks", s.GetRemoteIpBlocks(), s.GetNotRemoteIpBlocks(), block, false})
		accounts := max(len(s.GetServiceAccounts()), len(s.GetNotServiceAccounts()))
		c.accountCount(field, accounts)
		c.refuse(accounts > 0 && len(s.GetPrincipals())+len(s.GetNotPrincipals())+len(s.GetNamespaces())+len(s.GetNotNamespaces()) > 0,
			field, "service accounts cannot go with principals or namespaces")
	}
	for i, to := range rule.GetTo() {
		o := to.GetOperation()
		c.item(index(field+".to", i)+".operation", custom,
			attribute{"hosts", o.GetHosts(), o.GetNotHosts(), anyText, false},
			attribute{"ports", o.GetPorts(), o.GetNotPorts(), portText, false},
			attribute{"methods", o.GetMethods(), o.GetNotMethods(), anyText, false},
			attribute{"paths", o.GetPaths(), o.GetNotPaths(), pathPattern, false})
	}
	for i, when := range rule.GetWhen() {
		c.condition(index(field+".when", i), when, custom)
	}
}

func (c *checker) accountCount(field string, n int) {
	c.refuse(n > maxAccounts, field, "a list takes at most "+strconv.Itoa(maxAccounts)+" service accounts")
}

// item checks a source or an operation.
func (c *checker) item(field string, custom bool, attributes ...attribute) {
	attributes = slices.DeleteFunc(attributes, func(a attribute) bool { return len(a.values)+len(a.not) == 0 })
	c.refuse(len(attributes) == 0, field, "it has no condition")
	for _, a := range attributes {
		c.refuse(custom && a.identity, field+"."+a.name, needsIdentity)
		c.values(field+"."+a.name, a.syntax, a.values...)
		c.values(field+".not"+strings.ToUpper(a.name[:1])+a.name[1:], a.syntax, a.not...)
	}
}

// conditionKeys are those that take no [name].
var conditionKeys = map[string]attribute{
	fact.SourceIP: {syntax: block}, "remote.ip": {syntax: block}, fact.DestinationIP: {syntax: block},
	fact.DestinationPort: {syntax: portText}, "connection.sni": {syntax: anyText},

	fact.SourceNamespace:      {syntax: anyText, identity: true},
	fact.SourcePrincipal:      {syntax: anyText, identity: true},
	fact.SourceServiceAccount: {syntax: account, identity: true},
	fact.SourceTrustDomain:    {syntax: starAtEnd, identity: true},
	"request.auth.principal":  {syntax: anyText, identity: true},
	"request.auth.audiences":  {syntax: anyText, identity: true},
	"request.auth.presenter":  {syntax: anyText, identity: true},
}

var (
	takesName = regexp.MustCompile(`^(request\.headers|request\.auth\.claims|experimental\.envoy\.filters\.)`).MatchString
	hasName   = regexp.MustCompile(`(?s)\[.+\]$`).MatchString
)

func (c *checker) condition(field string, when *securityapi.Condition, custom bool) {
	key := when.GetKey()
	a, known := conditionKeys[key]
	if takesName(key) {
		a = attribute{syntax: anyText, identity: strings.HasPrefix(key, "request.auth.")}
		c.values(field+".key", must(hasName, "must end in a name, as request.headers[User-Agent] does"), key)
	} else if !known {
		c.refuse(true, field+".key", fmt.Sprintf("%.100q is not a key that Istio knows", key))
		return
	}
	c.refuse(custom && a.identity, field+".key", needsIdentity)
	c.refuse(len(when.GetValues())+len(when.GetNotValues()) == 0, field, "it needs values or notValues")
	c.values(field+".values", a.syntax, when.GetValues()...)
	c.values(field+".notValues", a.syntax, when.GetNotValues()...)
	if key == fact.SourceServiceAccount {
		c.accountCount(field, max(len(when.GetValues()), len(when.GetNotValues())))
	}
}

var (
	anyText  = must(func(text string) bool { return text != "" }, "is empty")
	block    = must(func(text string) bool { _, err := fact.ParsePrefix(text); return err == nil }, "is neither an IP nor a CIDR")
	portText = must(func(text string) bool { _, err := strconv.ParseUint(text, 10, 16); return err == nil }, "is not a number up to 65535")

	isAccount = regexp.MustCompile(`^([^*/]+/)?[^*/]+$`).MatchString
	account   = must(func(text string) bool { return len(text) <= 320 && isAccount(text) }, "is not ACCOUNT or NAMESPACE/ACCOUNT, with no * and at most 320 bytes")

	starAtEnd = must(regexp.MustCompile(`^(\*[^*]*|[^*]+\*?)$`).MatchString, "must be a name with at most one *, at its start or its end")
	// isPlainSegment has what a path with a template may have besides.
	isPlainSegment = regexp.MustCompile(`^[\w.~%!$&'()+,;:@=-]+$`).MatchString
)

func trustDomain(text string) string {
	if strings.Contains(text, "/") {
		return "has a /, which a trust domain cannot"
	}
	return starAtEnd(text)
}

func pathPattern(text string) string {
	const one, many = "{*}", "{**}"
	templated, ended := strings.Contains(text, one) || strings.Contains(text, many), false
	for segment := range strings.SplitSeq(strings.Trim(text, "/"), "/") {
		switch isOperator := segment == one || segment == many; {
		case isOperator && ended:
			return "has an operator after " + many
		case isOperator:
			ended = segment == many
		case strings.ContainsAny(segment, "{}"):
			return "has a brace outside a segment that is just " + one + " or " + many
		case templated && !isPlainSegment(segment):
			return "is a template, and has a segment that is empty or has a character such as * or ?"
		}
	}
	return anyText(text)
}
