package store

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	networkingapi "istio.io/api/networking/v1alpha3"
	securityapi "istio.io/api/security/v1beta1"
	typeapi "istio.io/api/type/v1beta1"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/ambit-mesh/ambit/internal/base/spell"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// A rawObject is a custom resource whose spec is still JSON.
type rawObject struct {
	Spec   json.RawMessage `json:"spec"`
	Status json.RawMessage `json:"status"`
}

func rawOf(data []byte) (raw rawObject) {
	_ = utiljson.Unmarshal(data, &raw) // what is not an object has no spec
	return raw
}

// CheckPolicy reports what Istio's own decoder passes over in the JSON of a
// policy: an unknown field or enum number. Any other kind passes.
func CheckPolicy(obj metav1.Object, data []byte) error {
	switch obj.(type) {
	case *securityv1.AuthorizationPolicy:
		return decodeWhole(rawOf(data).Spec, &securityapi.AuthorizationPolicy{})
	case *securityv1.PeerAuthentication:
		return decodeWhole(rawOf(data).Spec, &securityapi.PeerAuthentication{})
	default:
		return nil
	}
}

// decodeWhole decodes JSON that may be absent, and leaves nothing of it unread.
func decodeWhole(data json.RawMessage, m proto.Message) error {
	if len(data) == 0 || string(data) == "null" {
		return nil
	}
	if err := protojson.Unmarshal(data, m); err != nil {
		return err
	}
	var enums []protoreflect.Enum
	switch spec := m.(type) {
	case *securityapi.AuthorizationPolicy:
		enums = append(enums, spec.GetAction())
	case *securityapi.PeerAuthentication:
		enums = append(enums, spec.GetMtls().GetMode())
		for _, mtls := range spec.GetPortLevelMtls() {
			enums = append(enums, mtls.GetMode())
		}
	}
	for _, e := range enums {
		if e.Descriptor().Values().ByNumber(e.Number()) == nil {
			return fmt.Errorf("%s has no value %d", e.Descriptor().Name(), e.Number())
		}
	}
	return nil
}

// Unreadable returns the Item of a custom resource that cannot be read whole. obj
// gives its type and metadata, and data is its JSON. If its loss would let anyone
// in, the Item has a stand-in that closes what the object may have covered.
func Unreadable(r fact.Reader, obj metav1.Object, data []byte, cause error) Item {
	raw := rawOf(data)
	var spec rawSpec
	if len(raw.Spec) > 0 && json.Unmarshal(raw.Spec, &spec) != nil {
		spec = rawSpec{"": raw.Spec} // as unreadable as an unknown field
	}
	var standIn metav1.Object
	switch o := obj.(type) {
	case *securityv1.AuthorizationPolicy:
		p := &securityv1.AuthorizationPolicy{ObjectMeta: o.ObjectMeta}
		spec.closeAuthorization(&p.Spec)
		standIn = p
	case *securityv1.PeerAuthentication:
		p := &securityv1.PeerAuthentication{ObjectMeta: o.ObjectMeta}
		p.Spec.Mtls = &securityapi.PeerAuthentication_MutualTLS{Mode: fact.Strict}
		var whole bool
		if p.Spec.Selector, whole = spec.selector(); !whole || !spec.known(&p.Spec) {
			p.CreationTimestamp = metav1.Unix(1, 0) // it may have been narrower than an older one, and so have won
		}
		standIn = p
	case *networkingv1.ServiceEntry:
		// Without it, calls to its hosts would leave the mesh and skip its waypoint.
		if name := o.Labels[fact.LabelUseWaypoint]; name != "" && name != "none" {
			e := &networkingv1.ServiceEntry{ObjectMeta: o.ObjectMeta}
			spec.take(&e.Spec, "hosts", "addresses", "ports")
			_ = e.Status.UnmarshalJSON(raw.Status) // it has only the allocated addresses to give
			e.Spec.Resolution = networkingapi.ServiceEntry_STATIC
			standIn = e
		}
	}
	item := Item{Key: kinds.KeyOf(obj)}
	if standIn != nil && !r.MatchIstiod {
		item = Read(r, standIn)
	}
	item.Err = cause
	return item
}

// A rawSpec has the JSON of each field of a spec.
type rawSpec map[string]json.RawMessage

// take decodes those of the named fields that can be read whole, and reports whether all could.
func (s rawSpec) take(into proto.Message, names ...string) (whole bool) {
	whole = true
	for _, name := range names {
		field := into.ProtoReflect().Descriptor().Fields().ByJSONName(name)
		value := s[name]
		if value == nil {
			value = s[field.TextName()]
		}
		part := into.ProtoReflect().New().Interface()
		if value != nil && decodeWhole(fmt.Appendf(nil, "{%q:%s}", name, value), part) != nil {
			whole = false
		} else {
			proto.Merge(into, part)
		}
	}
	return whole
}

// known reports whether a message has each of the spec's fields.
func (s rawSpec) known(m proto.Message) bool {
	fields := m.ProtoReflect().Descriptor().Fields()
	for name := range s {
		if fields.ByJSONName(name) == nil && fields.ByTextName(name) == nil {
			return false
		}
	}
	return true
}

// selector returns the selector or, if that cannot be read whole, a wider one.
func (s rawSpec) selector() (selector *typeapi.WorkloadSelector, whole bool) {
	if s["selector"] == nil {
		return nil, true
	}
	selector = &typeapi.WorkloadSelector{}
	whole = decodeWhole(s["selector"], selector) == nil
	if !whole && selector.UnmarshalJSON(s["selector"]) != nil || len(selector.GetMatchLabels()) == 0 {
		return nil, whole
	}
	return selector, whole
}

// closeAuthorization fills a policy that admits nobody whom the spec may have been meant to keep out.
func (s rawSpec) closeAuthorization(p *securityapi.AuthorizationPolicy) {
	var scoped bool
	p.Selector, scoped = s.selector()
	scoped = s.take(p, "targetRef", "targetRefs") && scoped
	known, everyone := s.known(p), []*securityapi.Rule{{}}
	misspeltAction := slices.ContainsFunc(slices.Collect(maps.Keys(s)), func(name string) bool {
		return name != "action" && (name == "" || spell.Near(name, []string{"action"}) != "" || string(s[name]) == `"DENY"`)
	})
	if !s.take(p, "action") || misspeltAction {
		p.Action, p.Rules = fact.Deny, everyone
		return
	}
	var rules []json.RawMessage
	hasRules := json.Unmarshal(s["rules"], &rules) == nil
	for _, data := range rules {
		if rule := (&securityapi.Rule{}); protojson.Unmarshal(data, rule) == nil {
			p.Rules = append(p.Rules, rule)
		} else if p.Action != fact.Allow {
			p.Rules = append(p.Rules, widened(data))
		}
	}
	if p.Action == fact.Allow && (!known || !scoped) {
		p.Rules = nil
	} else if p.Action != fact.Allow && !hasRules && (!known || s["rules"] != nil) {
		p.Rules = everyone
	}
}

// widened returns a rule that matches whatever one that cannot be read whole may
// match. Its conditions must all hold, so each that is left out widens it.
func widened(data json.RawMessage) *securityapi.Rule {
	rule := &securityapi.Rule{}
	if (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, rule) != nil {
		return &securityapi.Rule{}
	}
	if slices.ContainsFunc(rule.GetFrom(), func(f *securityapi.Rule_From) bool { return proto.Size(f.GetSource()) == 0 }) {
		rule.From = nil
	}
	if slices.ContainsFunc(rule.GetTo(), func(t *securityapi.Rule_To) bool { return proto.Size(t.GetOperation()) == 0 }) {
		rule.To = nil
	}
	rule.When = slices.DeleteFunc(rule.When, func(c *securityapi.Condition) bool {
		return c.GetKey() == "" || len(c.GetValues())+len(c.GetNotValues()) == 0
	})
	return rule
}

// putUnreadable reports an object that cannot be read, and whether its last good version stays.
func (s *Store) putUnreadable(item Item) (stays bool) {
	held := s.facts.get(item.Key)
	if p, ok := held.(*fact.AuthorizationPolicy); ok && p.DryRun {
		held = nil // it keeps nobody out
	}
	stays = held != nil && !s.invalid[item.Key]
	s.invalid[item.Key] = !stays
	effect := "its last good version, if there was one, stays in force"
	if !stays && item.Fact != nil {
		effect = standInEffects[item.Key.Kind]
	}
	s.report(item.Key, fact.Finding{
		Code:   fact.CodeInvalidObject,
		Effect: fmt.Sprintf("It cannot be read, so %s: %.500v", effect, item.Err),
		Fix:    "Correct the object.",
		Closed: stays || !s.opts.Reader.MatchIstiod,
	})
	return stays
}

var standInEffects = map[fact.Kind]string{
	fact.KindAuthorizationPolicy: "the workloads that it may select refuse whoever it may have been meant to keep out",
	fact.KindPeerAuthentication:  "it counts as STRICT for the workloads that it may select",
	fact.KindServiceEntry:        "its hosts are served with their waypoint and no endpoints",
}

// ignoredFinding is about a mistake that is passed over under MatchIstiod.
func ignoredFinding(cause error) fact.Finding {
	return fact.Finding{
		Code:   fact.CodeUnknownField,
		Effect: fmt.Sprintf("A part of it is ignored, as istiod does, so it may allow more than it seems to: %.500v", cause),
		Fix:    "Correct the object.",
	}
}
