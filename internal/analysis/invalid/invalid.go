// Package invalid finds the mistakes for which istiod's webhook refuses a policy or an entry.
//
// It judges each object alone. It is no part of the translation, which must serve whatever is
// stored: it keeps a mesh without istiod from storing what an istiod would not take back.
package invalid

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// most bounds the mistakes that are listed for one object.
const most = 16

// Mistakes returns the first few, each as "field: what is wrong". Other kinds have none.
func Mistakes(obj metav1.Object) []string {
	var c checker
	c.annotations(obj)
	switch o := obj.(type) {
	case *securityv1.AuthorizationPolicy:
		c.authorization(&o.Spec)
	case *securityv1.PeerAuthentication:
		c.peerAuthentication(&o.Spec)
	case *networkingv1.ServiceEntry:
		c.serviceEntry(o)
	case *networkingv1.WorkloadEntry:
		c.workload("spec", &o.Spec, anyAddress)
	default:
		return nil
	}
	return c.mistakes
}

type checker struct{ mistakes []string }

// refuse notes a mistake if wrong is set.
func (c *checker) refuse(wrong bool, field, why string) {
	if wrong && len(c.mistakes) < most {
		c.mistakes = append(c.mistakes, field+": "+why)
	}
}

// A syntax says what is wrong with a value, or "" if nothing is.
type syntax func(string) string

// must returns the syntax of the values that pass a test.
func must(valid func(string) bool, otherwise string) syntax {
	return func(text string) string {
		if valid(text) {
			return ""
		}
		return otherwise
	}
}

func (c *checker) values(field string, s syntax, values ...string) {
	for _, value := range values {
		if why := s(value); why != "" {
			c.refuse(true, field, fmt.Sprintf("%.100q %s", value, why))
		}
	}
}

func index(field string, i int) string { return field + "[" + strconv.Itoa(i) + "]" }

func (c *checker) annotations(obj metav1.Object) {
	const field, dryRun = "metadata.annotations", "istio.io/dry-run"
	all := obj.GetAnnotations()
	for _, name := range []string{"parents", "parent-namespace", "webhook-always-reject"} {
		_, set := all["internal.istio.io/"+name]
		c.refuse(set, field, "internal.istio.io/"+name+" is for Istio's own use")
	}
	if text, set := all[dryRun]; set {
		p, isPolicy := obj.(*securityv1.AuthorizationPolicy)
		_, err := strconv.ParseBool(text)
		c.refuse(!isPolicy || p.Spec.GetAction() != fact.Allow && p.Spec.GetAction() != fact.Deny, field, dryRun+" is only for an ALLOW or DENY AuthorizationPolicy")
		c.refuse(err != nil, field, fmt.Sprintf("%s is %.100q, which is neither true nor false", dryRun, text))
	}
}

func (c *checker) selector(field string, labels map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		c.refuse(key == "", field, "a label has no name")
		c.values(field, must(func(text string) bool { return !strings.Contains(text, "*") }, "has a *, and a selector takes no wildcard"), key, labels[key])
	}
}

func (c *checker) port(field string, number uint32) {
	c.refuse(number < 1 || number > 65535, field, "port "+strconv.Itoa(int(number))+" is outside 1 to 65535")
}
