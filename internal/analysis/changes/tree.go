package changes

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Shown reports whether the changes of a kind may be shown. It is a list, so that a new kind of
// fact, which could hold a credential, is not shown by accident.
func Shown(kind fact.Kind) bool {
	switch kind {
	case fact.KindPod, fact.KindEndpointSlice, fact.KindService, fact.KindAuthorizationPolicy, fact.KindPeerAuthentication, fact.KindNamespace,
		fact.KindNode, fact.KindMesh, fact.KindServiceEntry, fact.KindWorkloadEntry, fact.KindGateway, fact.KindGatewayClass, fact.KindRuntimeClass:
		return true
	default:
		return false
	}
}

// spellings has the fields of facts that Kubernetes spells otherwise. One that is "" is
// replaced by its own fields, and one that is "-" is not shown.
var spellings = map[string]string{
	"Age": "-", "Applied": "-", "Present": "-", "HasLabels": "-", "Pod.Name": "-", "PodTemplate.Namespace": "-", "EndpointSlice.Pods": "-",
	"PodTemplate": "", "Meta": "", "Spec": "", "Settings": "",
	"IPs": "ips", "IP": "ip", "UID": "uid", "ID": "id", "CACertificates": "caCertificates",
	"Selector.Labels": "matchLabels", "Targets": "targetRefs", "Pod.Node": "nodeName",
	"PeerAuthentication.Mode": "mtls.mode", "PeerAuthentication.Ports": "portLevelMtls",
	"Service.IPs": "clusterIPs", "Number": "port", "Target": "targetPort", "TargetName": "targetPortName", "Transport": "protocol",
}

func treeOf(f fact.Fact) *tree {
	if f == nil {
		return nil
	}
	t := valueTree(reflect.ValueOf(f))
	if p, ok := f.(*fact.AuthorizationPolicy); ok && len(p.Rules) == 0 && p.Action == fact.Allow {
		t.fields = append(t.fields, &tree{name: "rules", values: []string{"none, so it allows nothing"}})
	}
	return t
}

// valueTree returns nil for a value that is not set.
func valueTree(v reflect.Value) *tree {
	if k := v.Kind(); (k == reflect.Pointer || k == reflect.Interface) && v.IsNil() {
		return nil
	}
	switch value := v.Interface().(type) {
	case fact.Labels:
		t := &tree{}
		for key, text := range value.All() {
			t.fields = append(t.fields, &tree{name: "[" + key + "]", values: []string{cmp.Or(text, `""`)}})
		}
		return t
	case fact.Rule:
		return ruleTree(value)
	case fact.PortMode:
		return &tree{values: []string{fmt.Sprintf("%d=%s", value.Port, value.Mode)}}
	case fmt.Stringer:
		if v.Kind() == reflect.Struct && v.IsZero() {
			return nil
		}
		return &tree{values: []string{cmp.Or(value.String(), "{}")}}
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return valueTree(v.Elem())
	case reflect.Struct:
		return structTree(v)
	case reflect.Slice:
		return listTree(v)
	case reflect.Map:
		t := &tree{}
		for key, value := range v.Seq2() {
			t.addField(fmt.Sprintf("[%v]", key), valueTree(value))
		}
		slices.SortFunc(t.fields, func(a, b *tree) int { return cmp.Compare(a.name, b.name) })
		return t
	case reflect.String:
		if v.Len() == 0 {
			return nil
		}
	}
	return &tree{values: []string{fmt.Sprint(v)}, zero: v.IsZero()}
}

func (t *tree) addField(name string, field *tree) {
	if field != nil {
		field.name, t.fields = name, append(t.fields, field)
	}
}

func structTree(v reflect.Value) *tree {
	t := &tree{}
	for field, value := range v.Fields() {
		name, spelt := spellings[v.Type().Name()+"."+field.Name]
		if !spelt {
			name, spelt = spellings[field.Name]
		}
		if !spelt {
			name = strings.ToLower(field.Name[:1]) + field.Name[1:]
		}
		if name == "-" || !field.IsExported() {
			continue
		}
		if child := valueTree(value); name != "" {
			t.addField(name, child)
		} else if child != nil {
			t.fields = append(t.fields, child.fields...)
		}
	}
	return t
}

func listTree(v reflect.Value) *tree {
	if v.Len() == 0 {
		return nil
	}
	t := &tree{}
	for _, element := range v.Seq2() {
		switch item := valueTree(element); {
		case item == nil:
		case item.values != nil && element.Type() != reflect.TypeFor[fact.Rule]():
			t.values = append(t.values, item.values...)
		default:
			t.items = append(t.items, item)
		}
	}
	return t
}

// ruleFields has the field of a source or an operation for each attribute that is not its own name.
var ruleFields = map[string]string{
	fact.DestinationPort: "ports", fact.SourceIP: "ipBlocks", fact.SourceNamespace: "namespaces", fact.SourcePrincipal: "principals",
	fact.SourceServiceAccount: "serviceAccounts", fact.SourceTrustDomain: "trustDomains",
}

// ruleTree spells a rule as an AuthorizationPolicy does.
func ruleTree(rule fact.Rule) *tree {
	if len(rule) == 0 {
		return &tree{values: []string{"{}, which matches everything"}}
	}
	from, to, when, unknown := &tree{name: "from"}, &tree{name: "to"}, &tree{name: "when"}, &tree{name: "from or to"}
	for _, clause := range rule {
		list, terms := unknown, make([]*tree, len(clause))
		for i, term := range clause {
			if terms[i] = (&tree{}); len(term) == 0 {
				terms[i].values = []string{"{}"}
			}
			for _, c := range term {
				name, prefix := cmp.Or(ruleFields[c.Attribute], c.Attribute), "source."
				switch list = from; {
				case c.When:
					list, name, prefix = when, "values", ""
					terms[i].addField("key", &tree{values: []string{c.Attribute}})
				case slices.Contains([]string{"ports", "hosts", "methods", "paths"}, name):
					list, prefix = to, "operation."
				}
				terms[i].addField(prefix+name, &tree{values: c.Values})
				terms[i].addField(prefix+"not"+strings.ToUpper(name[:1])+name[1:], &tree{values: c.NotValues})
			}
		}
		list.items = append(list.items, terms...)
	}
	return &tree{fields: []*tree{from, to, when, unknown}}
}

// Size estimates the bytes that a fact keeps alive. For a pod it is quick.
func Size(f fact.Fact) int {
	switch f := f.(type) {
	case nil:
		return 0
	case *fact.Pod:
		return 256 + f.Labels.Size() + f.Annotations.Size() + 48*len(f.Ports)
	default:
		return sizeOf(reflect.ValueOf(f))
	}
}

// sizeOf counts what a value points to.
func sizeOf(v reflect.Value) (n int) {
	switch v.Kind() {
	case reflect.String:
		return v.Len()
	case reflect.Pointer, reflect.Interface:
		if !v.IsNil() {
			n = int(v.Elem().Type().Size()) + sizeOf(v.Elem())
		}
	case reflect.Struct:
		for i := range v.NumField() {
			n += sizeOf(v.Field(i))
		}
	case reflect.Slice:
		for i := range v.Len() {
			n += int(v.Type().Elem().Size()) + sizeOf(v.Index(i))
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			n += 64 + sizeOf(key) + sizeOf(value)
		}
	}
	return n
}
