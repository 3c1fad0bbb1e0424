package findings

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// maxAlike bounds the findings of one check about one object.
const maxAlike = 16

var identityAttributes = []string{fact.SourcePrincipal, fact.SourceNamespace, fact.SourceServiceAccount}

var (
	// A value of another shape has the finding invalid-value, or has wildcards that name nobody in particular.
	principalSyntax = regexp.MustCompile(`^(\*|[a-z0-9._-]+)/ns/([a-z0-9-]+)/(?:sa/([a-z0-9.-]+)|(?:sa/?[a-z0-9.-]*)?\*)$`)
	namespaceSyntax = regexp.MustCompile(`^[a-z0-9-]+$`)
	// These name an account in any namespace, and the namespaces with a prefix or a suffix.
	anyNamespaceSyntax = regexp.MustCompile(`^\*/sa/([a-z0-9.-]+)$`)
	namespacesSyntax   = regexp.MustCompile(`^(\*[a-z0-9-]+|[a-z0-9-]+\*)$`)
	accountSyntax      = regexp.MustCompile(`^(?:([a-z0-9-]+)/)?([a-z0-9.-]+)$`)
)

// callerNamed reads a value of a policy. Its trust domain and its name are empty if any will do.
func callerNamed(attribute, value, policyNamespace string) (caller declared.Account, ok bool) {
	switch attribute {
	case fact.SourcePrincipal:
		if m := principalSyntax.FindStringSubmatch(value); m != nil {
			return declared.Account{TrustDomain: strings.TrimPrefix(m[1], "*"), Namespace: m[2], Name: m[3]}, true
		}
	case fact.SourceNamespace:
		return declared.Account{Namespace: value}, namespaceSyntax.MatchString(value)
	case fact.SourceServiceAccount:
		if m := accountSyntax.FindStringSubmatch(value); m != nil {
			return declared.Account{Namespace: cmp.Or(m[1], policyNamespace), Name: m[2]}, true
		}
	}
	return caller, false
}

// checkCallers reports the identities and namespaces in a policy that no caller has.
func (j *judge) checkCallers(p *policy) {
	var reports []report
	listed := map[string]bool{}
	for _, rule := range p.access.Rules {
		for _, c := range declared.Conditions(rule, fact.SourcePrincipal) {
			for _, value := range slices.Concat(c.Values, c.NotValues) {
				listed[value] = true
			}
		}
	}
	seen := map[[2]string]bool{}
	for i, rule := range p.access.Rules {
		for _, c := range declared.Conditions(rule, identityAttributes...) {
			for k, value := range slices.Concat(c.Values, c.NotValues) {
				caller, ok := callerNamed(c.Attribute, value, p.key.Namespace)
				var r report
				if key := [2]string{c.Attribute, value}; seen[key] {
					continue
				} else if seen[key] = true; ok {
					r = j.judgeCaller(p, caller, listed)
				} else {
					r = j.judgePattern(p, c.Attribute, value)
				}
				if r.code == "" {
					continue
				}
				result := "lets nobody in"
				if keepsOut := k < len(c.Values) == (p.access.Action != fact.Allow); keepsOut {
					if result = "keeps nobody out"; r.severity == Warning {
						r.severity = Error
					}
				}
				r.field, r.value = fmt.Sprintf("spec.rules[%d]", i), value
				r.effect = fmt.Sprintf("rules[%d] names %.400q, which %s: %s.", i, value, result, r.effect)
				reports = append(reports, r)
			}
		}
	}
	j.reportFirst(p.subject, reports)
}

// reportFirst reports the gravest few.
func (j *judge) reportFirst(s subject, reports []report) {
	weight := func(r report) Severity {
		if r.doubt != "" {
			return Info
		}
		return r.severity
	}
	slices.SortStableFunc(reports, func(a, b report) int { return cmp.Compare(weight(b), weight(a)) })
	if more := len(reports) - maxAlike; more > 0 {
		reports = reports[:maxAlike]
		reports[maxAlike-1].effect += fmt.Sprintf(" %d more findings like this one are left out.", more)
	}
	for _, r := range reports {
		j.report(s, r)
	}
}

// judgeCaller returns a report whose effect is only the cause. listed has the policy's principals.
func (j *judge) judgeCaller(p *policy, c declared.Account, listed map[string]bool) report {
	r := report{code: codeUnknownCaller, severity: Warning, fix: "Correct it, or remove it."}
	slip := func(cause, name string) report {
		return report{code: codeUnknownCaller, severity: Error, effect: cause, fix: fmt.Sprintf("Did you mean %q?", name)}
	}
	ns, own := j.in(c.Namespace), j.Config.TrustDomain
	if d := c.TrustDomain; d != "" && d != own && d != "cluster.local" && !slices.Contains(j.Config.TrustDomainAliases, d) {
		r.effect = "the mesh's trust domain is " + own
		r.fix = "Correct it, unless the caller is in another mesh that this one trusts."
		switch local := ns.accounts[c.Name] != nil || c.Name == "" && len(ns.groups) > 0; {
		case isSlip(d, own):
			return slip(r.effect, own)
		case j.Configured && local && !listed[own+"/ns/"+c.Namespace+"/sa/"+cmp.Or(c.Name, "*")] && !listed[own+"/ns/"+c.Namespace+"/*"]:
			return r
		default:
			return report{}
		}
	}
	if !j.isInhabited(c.Namespace) {
		r.effect = "there is no namespace " + c.Namespace
		if near := j.namespaceMeant(c.Namespace); near != "" {
			return slip(r.effect, near)
		} else if r.doubt = j.elsewhere; !j.Live {
			r.doubt = "other manifests may define it"
		}
		return r
	}
	if c.Name == "" {
		return j.judgeOutside(p, c, ns.groups)
	} else if users := ns.accounts[c.Name]; users != nil {
		return j.judgeOutside(p, c, users)
	}

	r.effect = fmt.Sprintf("no workload in %s has the service account %s", c.Namespace, c.Name)
	r.doubt = cmp.Or(j.mayLack(p.subject, c.Namespace, append(slices.Clip(workloadKinds), fact.KindGateway)...), j.elsewhere)
	exists := ns.has(kindAccount, c.Name)
	if near := meant(c.Name, ns.names[kindAccount]); near != "" && !exists {
		return slip(r.effect, near)
	} else if i := slices.IndexFunc(ns.groups, func(g *reach.Group) bool { return g.Name == c.Name }); i >= 0 {
		r.fix = fmt.Sprintf("%s runs as %s: give it the serviceAccountName, or name that account.", j.nameOf(ns.groups[i:i+1]), accountOf(ns.groups[i]))
		r.doubt = j.doubtAbout(j.subjectOf(ns.groups[i]).key, p.key)
		return r
	}
	switch {
	case j.workloadsAreElsewhere(c.Namespace):
		return report{}
	case exists:
		r.doubt = "the account exists, so some pod may be started with it"
	case !j.Live && (!j.Defines(c.Namespace) || c.Namespace == j.systemNamespace()):
		r.doubt = "the manifests may hold only a part of that namespace"
	}
	return r
}

// judgePattern is judgeCaller for a value that spans namespaces.
func (j *judge) judgePattern(p *policy, attribute, value string) report {
	r := report{code: codeUnknownCaller, severity: Warning, fix: "Correct it, or remove it.", doubt: "it may be for what is yet to come"}
	known := j.inhabited[:min(len(j.inhabited), maxCandidates)]
	if m := anyNamespaceSyntax.FindStringSubmatch(value); m != nil && attribute == fact.SourcePrincipal {
		if slices.ContainsFunc(known, func(name string) bool { return j.in(name).has(kindAccount, m[1]) }) {
			return report{}
		} else if near := meant(m[1], j.in(p.key.Namespace).names[kindAccount]); near != "" {
			r.severity, r.fix, r.doubt = Error, fmt.Sprintf("Did you mean %q?", near), ""
		}
		r.effect = "no workload has the service account " + m[1]
		return r
	}
	fits := func(name string) bool { matched, _ := path.Match(value, name); return matched }
	if attribute != fact.SourceNamespace || !namespacesSyntax.MatchString(value) || slices.ContainsFunc(known, fits) {
		return report{}
	}
	r.effect = "no namespace fits"
	return r
}

// exampleOf returns a caller whom a value matches, or false if that is anyone or nobody.
func exampleOf(attribute, value, policyNamespace string) (declared.Account, bool) {
	if m := anyNamespaceSyntax.FindStringSubmatch(value); m != nil && attribute == fact.SourcePrincipal {
		return declared.Account{Namespace: stranger, Name: m[1]}, true
	} else if attribute == fact.SourceNamespace && namespacesSyntax.MatchString(value) {
		return declared.Account{Namespace: strings.Replace(value, "*", stranger, 1)}, true
	} else if a, ok := declared.ParsePrincipal(value); ok && attribute == fact.SourcePrincipal {
		return declared.Account{TrustDomain: strings.Trim(a.TrustDomain, "*"), Namespace: a.Namespace, Name: strings.Replace(a.Name, "*", stranger, 1)}, true
	}
	return callerNamed(attribute, value, policyNamespace)
}

// judgeOutside reports callers that exist, and of which none has an identity to show.
func (j *judge) judgeOutside(p *policy, c declared.Account, callers []*reach.Group) report {
	labels := j.NamespaceLabels(c.Namespace)
	if len(callers) == 0 || slices.ContainsFunc(callers, func(g *reach.Group) bool { return !isOutside(g) }) ||
		c.Name == "" && (isAmbient(labels) || declared.Injects(labels) || !j.Live && c.Namespace == j.systemNamespace()) || p.unenforced {
		return report{}
	}
	r := report{
		code: codeCallerOutside, severity: Warning, doubt: cmp.Or(j.doubtAboutOutside(callers[0]), j.elsewhere),
		effect: fmt.Sprintf("%s is outside the mesh, since %s, and calls with no identity", j.nameOf(callers[:1]), j.whyOutside(callers[0])),
		fix:    "Enroll the caller, or match it by ipBlocks.",
	}
	if c.Name == "" {
		r.doubt = cmp.Or(r.doubt, j.mayLack(p.subject, c.Namespace, workloadKinds...))
	}
	return r
}
