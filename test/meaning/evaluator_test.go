// Package meaning holds ambit to what Istio's documentation says that policies mean.
package meaning

import (
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	securityapi "istio.io/api/security/v1beta1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
)

// This file is the evaluator. It is written from the comments in the protos of
// istio.io/api, and uses nothing of ambit.

// A mesh is what decides a connection.
type mesh struct {
	root string
	// domains has the trust domain, and then its aliases.
	domains []string
	authz   []*securityv1.AuthorizationPolicy
	// peer has the oldest first.
	peer []*securityv1.PeerAuthentication
}

// A target is a workload that is called.
type target struct {
	namespace string
	labels    map[string]string
}

// A call is a TCP connection. A plaintext one has no domain, namespace or account.
type call struct {
	domain, namespace, account string
	from, to                   netip.Addr
	port                       uint32
}

func (t target) has(selector map[string]string) bool {
	for key, value := range selector {
		if got, ok := t.labels[key]; !ok || got != value {
			return false
		}
	}
	return true
}

// admits reports whether a call may get in, whatever it then asks for and
// whatever the provider of a CUSTOM policy would say.
func (m mesh) admits(t target, c call) bool {
	if c.domain == "" && m.mode(t, c.port) == securityapi.PeerAuthentication_MutualTLS_STRICT {
		return false
	}
	restricted, allowed := false, false
	for _, p := range m.applying(t) {
		r := reading{m, c, p.Namespace, p.Spec.GetAction() == securityapi.AuthorizationPolicy_ALLOW}
		matches := slices.ContainsFunc(p.Spec.GetRules(), r.rule)
		if !r.allow && matches {
			return false
		}
		restricted, allowed = restricted || r.allow, allowed || matches
	}
	return allowed || !restricted
}

func (m mesh) applying(t target) (found []*securityv1.AuthorizationPolicy) {
	for _, p := range m.authz {
		dryRun, _ := strconv.ParseBool(p.Annotations["istio.io/dry-run"])
		if (p.Namespace == t.namespace || p.Namespace == m.root) && t.has(p.Spec.GetSelector().GetMatchLabels()) &&
			len(p.Spec.GetTargetRefs()) == 0 && !dryRun && p.Spec.GetAction() != securityapi.AuthorizationPolicy_AUDIT {
			found = append(found, p)
		}
	}
	return found
}

// mode returns the first that is set of the port's, the workload's, the
// namespace's and the mesh's. The oldest policy of each level counts.
func (m mesh) mode(t target, port uint32) securityapi.PeerAuthentication_MutualTLS_Mode {
	oldest := func(namespace string, selecting bool) *securityapi.PeerAuthentication {
		for _, p := range m.peer {
			selector := p.Spec.GetSelector().GetMatchLabels()
			// "Policies with workload selectors are ignored when deployed in the root namespace."
			if p.Namespace == namespace && len(selector) > 0 == selecting && t.has(selector) && (!selecting || namespace != m.root) {
				return &p.Spec
			}
		}
		return nil
	}
	own := oldest(t.namespace, true)
	for _, mtls := range []*securityapi.PeerAuthentication_MutualTLS{
		own.GetPortLevelMtls()[port], own.GetMtls(), oldest(t.namespace, false).GetMtls(), oldest(m.root, false).GetMtls(),
	} {
		if mtls.GetMode() != securityapi.PeerAuthentication_MutualTLS_UNSET {
			return mtls.GetMode()
		}
	}
	return securityapi.PeerAuthentication_MutualTLS_PERMISSIVE
}

// A reading matches one call against the rules of one policy.
type reading struct {
	mesh
	call
	policyNamespace string
	allow           bool
}

func (r reading) rule(rule *securityapi.Rule) bool {
	from := func(f *securityapi.Rule_From) bool {
		s := f.GetSource()
		return r.holds("source.principal", s.GetPrincipals(), s.GetNotPrincipals()) &&
			r.holds("source.namespace", s.GetNamespaces(), s.GetNotNamespaces()) &&
			r.holds("source.serviceAccount", s.GetServiceAccounts(), s.GetNotServiceAccounts()) &&
			r.holds("source.trustDomain", s.GetTrustDomains(), s.GetNotTrustDomains()) &&
			r.holds("source.ip", s.GetIpBlocks(), s.GetNotIpBlocks()) &&
			r.holds("remote.ip", s.GetRemoteIpBlocks(), s.GetNotRemoteIpBlocks()) &&
			r.holds("request.auth.principal", s.GetRequestPrincipals(), s.GetNotRequestPrincipals())
	}
	to := func(t *securityapi.Rule_To) bool {
		o := t.GetOperation()
		return r.holds("destination.port", o.GetPorts(), o.GetNotPorts()) && r.holds("host", o.GetHosts(), o.GetNotHosts()) &&
			r.holds("method", o.GetMethods(), o.GetNotMethods()) && r.holds("path", o.GetPaths(), o.GetNotPaths())
	}
	fails := func(c *securityapi.Condition) bool { return !r.holds(c.GetKey(), c.GetValues(), c.GetNotValues()) }
	return (len(rule.GetFrom()) == 0 || slices.ContainsFunc(rule.GetFrom(), from)) &&
		(len(rule.GetTo()) == 0 || slices.ContainsFunc(rule.GetTo(), to)) && !slices.ContainsFunc(rule.GetWhen(), fails)
}

func (r reading) holds(key string, values, notValues []string) bool {
	match, known := matchers[key]
	if !known {
		// "For a DENY rule, missing attributes are treated as matches."
		return !r.allow || len(values)+len(notValues) == 0
	}
	// A slip means what it plainly says: spaces, capitals and commas do not hide a value.
	hit := func(list []string, aliases bool) bool {
		return slices.ContainsFunc(strings.Split(strings.Join(list, ","), ","), func(value string) bool {
			return match(r, strings.ToLower(strings.TrimSpace(value)), aliases)
		})
	}
	// The other names of the trust domain count, except where they would let more callers in by an ALLOW.
	return (len(values) == 0 || hit(values, !r.allow)) && (len(notValues) == 0 || !hit(notValues, true))
}

var globs = map[string]*regexp.Regexp{}

// fits takes a * anywhere for any text. Nothing fits an attribute that is absent.
func fits(text, pattern string) bool {
	if globs[pattern] == nil {
		globs[pattern] = regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
	}
	return text != "" && globs[pattern].MatchString(text)
}

func within(ip netip.Addr, block string) bool {
	prefix, err := netip.ParsePrefix(block)
	return block == ip.String() || err == nil && prefix.Contains(ip)
}

var matchers = map[string]func(r reading, value string, aliases bool) bool{
	"source.ip":        func(r reading, value string, _ bool) bool { return within(r.from, value) },
	"destination.ip":   func(r reading, value string, _ bool) bool { return within(r.to, value) },
	"source.namespace": func(r reading, value string, _ bool) bool { return fits(r.namespace, value) },
	"destination.port": func(r reading, value string, _ bool) bool {
		ends := strings.Split(value, "-")
		low, lowErr := strconv.Atoi(ends[0])
		high, highErr := strconv.Atoi(ends[len(ends)-1])
		return fits(strconv.Itoa(int(r.port)), value) || lowErr == nil && highErr == nil && low <= int(r.port) && int(r.port) <= high
	},
	"source.serviceAccount": func(r reading, value string, _ bool) bool {
		if value != "*" && !strings.Contains(value, "/") {
			value = r.policyNamespace + "/" + value
		}
		return r.domain != "" && fits(r.namespace+"/"+r.account, value)
	},
	"source.trustDomain": func(r reading, value string, aliases bool) bool {
		return fits(r.domain, value) || aliases && slices.Contains(r.domains, value) && slices.Contains(r.domains, r.domain)
	},
	"source.principal": func(r reading, value string, aliases bool) bool {
		value = strings.TrimPrefix(value, "spiffe://")
		path := "/ns/" + r.namespace + "/sa/" + r.account
		// In a whole principal, cluster.local and each name of the trust domain stand for them all.
		if parts := strings.Split(value, "/"); aliases && len(parts) == 5 && (parts[0] == "cluster.local" || slices.Contains(r.domains, parts[0])) {
			return slices.Contains(r.domains, r.domain) && fits(parts[0]+path, value)
		}
		return r.domain != "" && fits(r.domain+path, value)
	},
}
