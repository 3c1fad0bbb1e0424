package policy

import (
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Size returns the bytes that the rules of an enforced policy convert to. It holds one rule at
// a time, fills in no port range, and builds nothing that the trust domain's aliases would take past limit.
func (c Converter) Size(key fact.Key, p *fact.AuthorizationPolicy, limit int) (size int) {
	v := conversion{Converter: c, key: key, deny: p.Action != fact.Allow, growth: maxGrowth, sizing: true}
	if added := v.aliasGrowth(p); added > limit {
		return added
	}
	ranges := 0
	for _, rule := range p.Rules {
		convert := v.istiodRule
		if c.Strict {
			convert = v.groups
		}
		groups := convert(rule)
		size += proto.Size(&security.Authorization{Groups: groups})
		ranges += v.unbuilt * len(groups)
		v.findings, v.unbuilt = v.findings[:0], 0
	}
	return size + min(ranges, maxGrowth)
}

// aliasGrowth returns about how many bytes a policy gains from the trust domain's aliases.
func (v *conversion) aliasGrowth(p *fact.AuthorizationPolicy) (added int) {
	const perValue = 6
	if !v.Strict || len(v.Aliases) == 0 {
		return 0
	}
	names := 0
	for _, alias := range v.Aliases {
		names += len(alias) + perValue
	}
	count := func(attribute string, texts []string, expanded bool) {
		for _, text := range texts {
			for _, item := range plainItems(text, v.plainPrincipal) {
				if attribute == fact.SourceTrustDomain {
					added += names
				} else if expanded && v.isOurs(item) {
					added += names + len(v.Aliases)*len(item)
				}
			}
		}
	}
	for _, rule := range p.Rules {
		for _, clause := range rule {
			for _, term := range clause {
				for _, c := range term {
					if c.Attribute == fact.SourcePrincipal || c.Attribute == fact.SourceTrustDomain {
						count(c.Attribute, c.Values, v.deny)
						count(c.Attribute, c.NotValues, true)
					}
				}
			}
		}
	}
	return added
}

// PeerSize returns the most bytes that the port-level modes of a policy convert to.
func PeerSize(p *fact.PeerAuthentication) int {
	const perPort, rest = 18, 32
	return len(convertedPrefix) + rest + perPort*len(p.Ports)
}

// ListedSize returns the most bytes of the name that a PeerAuthentication's workloads list.
func ListedSize(key fact.Key) int { return len(key.Namespace) + len(convertedPrefix) + len(key.Name) }
