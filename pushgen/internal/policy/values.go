package policy

import (
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// fixes says how to write the values of each attribute.
var fixes = map[string]string{
	fact.DestinationPort:      "Give each port as one number up to 65535.",
	fact.DestinationIP:        "Give each address as one IP or CIDR, and IPv4 in its own form.",
	fact.SourceIP:             "Give each address as one IP or CIDR, and IPv4 in its own form.",
	fact.SourceNamespace:      "Give each namespace by its name, with at most one *, at the start or the end.",
	fact.SourcePrincipal:      `Write each principal as DOMAIN/ns/NAMESPACE/sa/ACCOUNT, without "spiffe://", and with at most one *, at the start or the end.`,
	fact.SourceServiceAccount: "Write each account as NAMESPACE/ACCOUNT, with no *, or use namespaces.",
	fact.SourceTrustDomain:    "Give each trust domain by its name, with * only at the end.",
}

// readList reads a value as a list of items with commas between them and spaces around them.
func readList[T any](text string, read func(string) ([]T, bool)) (all []T, ok bool) {
	for item := range strings.SplitSeq(strings.Trim(text, ", "), ",") {
		values, ok := read(strings.TrimSpace(item))
		if !ok {
			return nil, false
		}
		all = append(all, values...)
	}
	return all, true
}

// plainItems is readList for a reading that cannot fail.
func plainItems(text string, plain func(string) string) []string {
	items, _ := readList(text, func(item string) ([]string, bool) { return []string{plain(item)}, true })
	return items
}

func parsePort(text string) (uint32, bool) {
	port, err := strconv.ParseUint(text, 10, 16)
	return uint32(port), err == nil
}

// plainPorts reads a port, or a range such as 9000-9100.
func (v *conversion) plainPorts(text string) (ports []uint32, ok bool) {
	const bytesPerPort = 3
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, firstOK := parsePort(strings.TrimSpace(from))
	last, lastOK := parsePort(strings.TrimSpace(to))
	if !firstOK || !lastOK || first > last || !v.grow(bytesPerPort*int(last-first)) {
		return nil, false
	}
	if v.sizing {
		v.unbuilt += bytesPerPort * int(last-first)
		last = first
	}
	for port := first; port <= last; port++ {
		ports = append(ports, port)
	}
	return ports, true
}

func block(prefix netip.Prefix) *security.Address {
	return &security.Address{Address: prefix.Addr().AsSlice(), Length: uint32(prefix.Bits())}
}

func parseBlock(text string) (*security.Address, bool) {
	prefix, err := fact.ParsePrefix(text)
	return block(prefix), err == nil
}

// mappedBits is the length of the IPv6 prefix under which IPv4 addresses can be written.
const mappedBits = 96

// isMapped reports whether text is IPv4 in IPv6 form. ztunnel sees no address in that form.
func isMapped(text string) bool {
	prefix, err := fact.ParsePrefix(text)
	return err == nil && prefix.Addr().Is4In6() && prefix.Bits() >= mappedBits
}

func usableBlock(text string) (*security.Address, bool) {
	address, ok := parseBlock(text)
	return address, ok && !isMapped(text)
}

func plainBlock(text string) ([]*security.Address, bool) {
	prefix, err := fact.ParsePrefix(text)
	if isMapped(text) {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return []*security.Address{block(prefix)}, err == nil
}

func pattern(text string) *security.StringMatch {
	m := &security.StringMatch{}
	if text == "*" {
		m.MatchType = &security.StringMatch_Presence{}
	} else if suffix, ok := strings.CutPrefix(text, "*"); ok {
		m.MatchType = &security.StringMatch_Suffix{Suffix: suffix}
	} else if prefix, ok := strings.CutSuffix(text, "*"); ok {
		m.MatchType = &security.StringMatch_Prefix{Prefix: prefix}
	} else {
		m.MatchType = &security.StringMatch_Exact{Exact: text}
	}
	return m
}

func patterns(texts []string) (all []*security.StringMatch) {
	for _, text := range texts {
		all = append(all, pattern(text))
	}
	return all
}

// splitAccount takes an account with no namespace to be in the policy's.
func (v *conversion) splitAccount(text string) (namespace, account string) {
	namespace, account, qualified := strings.Cut(text, "/")
	if !qualified {
		return v.key.Namespace, text
	}
	return namespace, account
}

func (v *conversion) accounts(texts []string) (all []*security.ServiceAccountMatch) {
	for _, text := range texts {
		namespace, account := v.splitAccount(text)
		all = append(all, &security.ServiceAccountMatch{Namespace: namespace, ServiceAccount: account})
	}
	return all
}

// The parts of an identity.
const (
	domainSyntax    = `[A-Za-z0-9._-]+`
	namespaceSyntax = `[a-z0-9-]+`
	accountSyntax   = `[a-z0-9._-]+`
)

func whole(syntax string) func(string) bool {
	return regexp.MustCompile(`^(?:` + syntax + `)$`).MatchString
}

var (
	isNamespacePattern = whole(`\*|\*?` + namespaceSyntax + `|` + namespaceSyntax + `\*`)
	isAccount          = whole(`(` + namespaceSyntax + `/)?` + accountSyntax)
	isPrincipal        = whole(domainSyntax + `/ns/` + namespaceSyntax + `/sa/` + accountSyntax)
	namespaceInside    = regexp.MustCompile(`/ns/(` + namespaceSyntax + `)/`)
)

// isPrincipalPattern reports whether some principal fits a pattern: whether its *
// can be filled in with a part of an example.
func isPrincipalPattern(text string) bool {
	const example = "d/ns/n/sa/a"
	suffix, isSuffix := strings.CutPrefix(text, "*")
	prefix, isPrefix := strings.CutSuffix(text, "*")
	for i := range len(example) + 1 {
		if isSuffix && isPrincipal(example[:i]+suffix) || isPrefix && isPrincipal(prefix+example[i:]) {
			return true
		}
	}
	return isPrincipal(text)
}

// plainPrincipal also reads a trust domain, which is the first part of a principal.
func (c Converter) plainPrincipal(text string) string {
	const scheme = "spiffe://"
	if strings.EqualFold(text[:min(len(text), len(scheme))], scheme) {
		text = text[len(scheme):]
	}
	domain, path, hasPath := strings.Cut(strings.TrimSuffix(text, "/"), "/")
	same := func(known string) bool { return strings.EqualFold(domain, known) }
	if same(c.TrustDomain) {
		domain = c.TrustDomain
	} else if i := slices.IndexFunc(c.Aliases, same); i >= 0 {
		domain = c.Aliases[i]
	} else if same(defaultTrustDomain) {
		domain = defaultTrustDomain
	}
	if !hasPath {
		return domain
	}
	return domain + "/" + strings.ToLower(path)
}

// A test is a pattern that ztunnel can match, for the caller's principal or its namespace.
type test struct {
	pattern   string
	namespace bool
}

func (t test) passes() *security.Match { return t.match([]string{t.pattern}, nil) }
func (t test) fails() *security.Match  { return t.match(nil, []string{t.pattern}) }

func (t test) match(values, notValues []string) *security.Match {
	m := &security.Match{}
	if t.namespace {
		setNamespaces(m, values, notValues)
	} else {
		setPrincipals(m, values, notValues)
	}
	return m
}

// A glob stands for a value with a * where ztunnel takes none. Every caller whom
// the value could mean passes both tests.
type glob [2]test

// authenticated is passed by every caller but a plaintext one.
var (
	authenticated = test{pattern: "*"}
	anyIdentity   = glob{authenticated, authenticated}
)

// ends tests what comes before the first * and after the last. It is exact if
// that is all there is to the value.
func ends(text string, namespace bool, valid func(string) bool) (g glob, exact bool) {
	parts := strings.Split(text, "*")
	g, exact = anyIdentity, len(parts) == 2
	for i, end := range []string{parts[0] + "*", "*" + parts[len(parts)-1]} {
		if len(parts) > 1 && end != "*" && valid(end) {
			g[i] = test{end, namespace}
		} else {
			exact = false
		}
	}
	return g, exact
}

func namespaceGlob(text string) (g glob, exact bool) { return ends(text, true, isNamespacePattern) }

func principalGlob(text string) (g glob, exact bool) {
	g, exact = ends(text, false, isPrincipalPattern)
	if inside := namespaceInside.FindStringSubmatch(text); inside != nil && strings.HasPrefix(text, "*") {
		g[0] = test{inside[1], true}
		exact = text == "*"+inside[0]+"*" || text == "*"+inside[0]+"sa/*"
	}
	return g, exact
}

func (v *conversion) accountGlob(text string) (g glob, exact bool) {
	namespace, account := v.splitAccount(text)
	if text == "*" || !strings.Contains(text, "*") || !isNamespacePattern(namespace) {
		return anyIdentity, text == "*"
	}
	g = glob{{namespace, true}, authenticated}
	if suffix := "*/sa/" + account; isPrincipalPattern(suffix) {
		g[1] = test{pattern: suffix}
	}
	return g, account == "*" || g[1] != authenticated
}
