package kinds

import (
	"reflect"
	"strings"
	"testing"

	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

func TestEachRowIsFoundByItsTypeAndNames(t *testing.T) {
	for _, k := range All {
		obj := k.New()
		obj.SetNamespace("shop")
		obj.SetName("cart")
		k.Default(obj)
		if typeName := reflect.TypeOf(obj).Elem().Name(); Of(obj) != k || Named(fact.Kind(typeName)) != k {
			t.Errorf("%s: its Go type, %s, leads to another row", k.Name, typeName)
		}
		want, path := fact.Key{Kind: k.Name, Namespace: "shop", Name: "cart"}, "shop/cart"
		if k.ClusterScoped {
			want.Namespace, path = "", "cart"
		}
		if got := KeyOf(obj); got != want {
			t.Errorf("got the key %s, want %s", got, want)
		}
		for name := range strings.FieldsSeq(strings.Join([]string{string(k.Name), k.Resource, k.ShortName, k.String(), k.Resource + ".v1." + k.Group}, " ")) {
			if got, err := ParseKey(name, path); got != want || err != nil {
				t.Errorf("%s %s: got %s, %v; want %s", name, path, got, err, want)
			}
		}
	}
}

func TestParseKeyRefuses(t *testing.T) {
	for _, c := range []struct{ kind, path, want string }{
		{"", "a", "does not read the kind"},
		{"gateways.networking.istio.io", "a/b", "does not read the kind"},
		{"node", "a/b", "has no namespace"},
		{"pod", "b", "is not NAMESPACE/NAME"},
		{"pod", "a/B", "is not a valid name"},
	} {
		if _, err := ParseKey(c.kind, c.path); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q %q: got %v, want %q", c.kind, c.path, err, c.want)
		}
	}
}

func TestReadSkipsIstioObjectsOfOtherRevisions(t *testing.T) {
	meta := metav1.ObjectMeta{Labels: map[string]string{fact.LabelRevision: "a"}}
	for revision, want := range map[string]bool{"": false, "a": true, "b": false} {
		r := fact.Reader{Revision: revision}
		if f, err := Read(r, &securityv1.AuthorizationPolicy{ObjectMeta: meta}); err != nil || (f != nil) != want {
			t.Errorf("revision %q: got %v, %v; want a fact: %v", revision, f, err, want)
		}
		if f, err := Read(r, &corev1.Namespace{ObjectMeta: meta}); err != nil || f == nil {
			t.Errorf("revision %q: got %v, %v for a namespace", revision, f, err)
		}
	}
}
