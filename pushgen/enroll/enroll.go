// Package enroll decides whether and how a pod's traffic is captured.
//
// The decision is one pure function, [Config.Decide], so the server and the node
// agent give the same answer for the same pod.
package enroll

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/validation"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// maxUID bounds a static pod's UID, which comes from an annotation.
const maxUID = 64

const reasonUndiscovered = "namespace is outside the mesh's discoverySelectors: label it to match one"

// Undiscovered reports whether the mesh's discoverySelectors leave the pod out.
func Undiscovered(e *ambitv1.Enrollment) bool { return e.GetReason() == reasonUndiscovered }

// A Config holds the mesh-wide settings of the decision.
type Config struct {
	// ExcludeNamespaces are never captured, whatever their labels say.
	ExcludeNamespaces []string
	// SandboxedHandlers are globs, as in [path.Match], for the runtime handlers
	// whose pods have a network stack that the node cannot capture.
	SandboxedHandlers []string
	// DNSCapture is the default for ambient pods, which an annotation overrides.
	DNSCapture bool
	// IPv6 captures the IPv6 traffic of ambient pods too.
	IPv6 bool
}

// DefaultConfig returns the defaults of Istio's ambient chart, and refuses Kata and gVisor.
func DefaultConfig() Config {
	return Config{
		ExcludeNamespaces: []string{"kube-system"},
		SandboxedHandlers: []string{"kata*", "runsc*", "gvisor*"},
		DNSCapture:        true,
		IPv6:              true,
	}
}

// Validate reports a setting that could never match anything.
func (c Config) Validate() error {
	for _, name := range c.ExcludeNamespaces {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("excluded namespace %q is not a namespace name", name)
		}
	}
	for _, glob := range c.SandboxedHandlers {
		if _, err := path.Match(glob, ""); err != nil || glob == "" || glob != strings.TrimSpace(glob) {
			return fmt.Errorf("sandboxed handler %q is not a handler name or a glob such as kata*", glob)
		}
	}
	return nil
}

// An Input is all that the decision reads about one pod.
type Input struct {
	// Pod is nil for a pod that has finished.
	Pod *fact.Pod
	// NamespaceLabels is read for istio.io/dataplane-mode only.
	NamespaceLabels fact.Labels
	// Discovered says that the namespace is inside the mesh's discoverySelectors.
	Discovered bool
	// RuntimeHandler is the handler of the pod's RuntimeClass, or "" if it has none or that is unknown.
	RuntimeHandler string
}

// Decide returns a new Enrollment for the pod, or nil if the pod has finished.
func (c Config) Decide(in Input) *ambitv1.Enrollment {
	pod := in.Pod
	if pod == nil {
		return nil
	}
	e := &ambitv1.Enrollment{
		Uid:            pod.UID,
		Name:           pod.Name,
		Namespace:      pod.Namespace,
		ServiceAccount: pod.ServiceAccount,
		Node:           pod.Node,
		IstioInit:      pod.HasIstioInit,
		HostNetwork:    pod.HostNetwork,
		RuntimeClass:   pod.RuntimeClass,
	}
	if len(pod.StaticUID) <= maxUID && utf8.ValidString(pod.StaticUID) {
		e.StaticUid = pod.StaticUID
	}
	if value := pod.Annotations.Get(fact.AnnotationRedirection); value == "enabled" || value == "pending" {
		e.Redirection = value
	}
	for _, ip := range pod.IPs {
		e.Ips = append(e.Ips, ip.String())
	}
	e.Mode, e.Reason = c.intent(in)
	switch {
	case e.Mode == ambitv1.Enrollment_NONE:
	case c.sandboxed(in.RuntimeHandler):
		e.Mode = ambitv1.Enrollment_REFUSED
		e.Reason = fmt.Sprintf("runtime handler %q is sandboxed, so traffic cannot be captured: "+
			"use another RuntimeClass, or take the pod out of the mesh", in.RuntimeHandler)
	case e.Mode == ambitv1.Enrollment_AMBIENT:
		e.Redirect = &ambitv1.Enrollment_Ambient{Ambient: c.ambientRedirect(pod.Annotations)}
	default:
		if redirect, err := sidecarRedirect(pod); err != nil {
			e.Mode, e.Reason = ambitv1.Enrollment_REFUSED, err.Error()
		} else {
			e.Redirect = &ambitv1.Enrollment_Sidecar{Sidecar: redirect}
		}
	}
	return e
}

// intent gives the mode that the pod asks for. Its reasons are constants, so it
// allocates nothing and all pods share them.
func (c Config) intent(in Input) (ambitv1.Enrollment_Mode, string) {
	const none = ambitv1.Enrollment_NONE
	switch {
	case slices.Contains(c.ExcludeNamespaces, in.Pod.Namespace):
		return none, "namespace is excluded from capture: take it off the excluded namespaces to enroll its pods"
	case !in.Discovered:
		return none, reasonUndiscovered
	case in.Pod.HostNetwork:
		return none, "pod uses hostNetwork, which cannot be captured"
	case in.Pod.Injected:
		return sidecarIntent(in.Pod)
	}
	return labelIntent(in.Pod, in.NamespaceLabels)
}

// AsksForAmbient reports whether a pod's labels, or its namespace's, would enroll it if nothing stood in the way.
func AsksForAmbient(pod *fact.Pod, namespaceLabels fact.Labels) bool {
	mode, _ := labelIntent(pod, namespaceLabels)
	return mode == ambitv1.Enrollment_AMBIENT && !pod.Injected
}

func labelIntent(pod *fact.Pod, namespaceLabels fact.Labels) (ambitv1.Enrollment_Mode, string) {
	const none, ambient = ambitv1.Enrollment_NONE, ambitv1.Enrollment_AMBIENT
	switch label := pod.Labels.Get(fact.LabelDataplaneMode); {
	case label == "ambient":
		return ambient, "pod is labeled istio.io/dataplane-mode=ambient"
	case label == "none":
		return none, "pod opts out with the label istio.io/dataplane-mode=none"
	case namespaceLabels.Get(fact.LabelDataplaneMode) == "ambient":
		return ambient, "namespace is labeled istio.io/dataplane-mode=ambient"
	default:
		return none, "label the pod or its namespace istio.io/dataplane-mode=ambient to enroll it"
	}
}

func (c Config) sandboxed(handler string) bool {
	return handler != "" && slices.ContainsFunc(c.SandboxedHandlers, func(glob string) bool {
		matched, _ := path.Match(glob, handler) // Validate reports a bad glob
		return matched
	})
}

func (c Config) ambientRedirect(annotations fact.Labels) *ambitv1.AmbientRedirect {
	r := &ambitv1.AmbientRedirect{
		DnsCapture:           boolean(annotations.Get(fact.AnnotationDNSCapture), c.DNSCapture),
		BypassInboundCapture: boolean(annotations.Get(fact.AnnotationBypassInbound), false),
		Ipv6:                 c.IPv6,
	}
	for name := range strings.SplitSeq(annotations.Get(fact.AnnotationRerouteInterfaces), ",") {
		if name = strings.TrimSpace(name); name != "" {
			// Names are not validated here, but protobuf encodes only UTF-8.
			r.RerouteVirtualInterfaces = append(r.RerouteVirtualInterfaces, strings.ToValidUTF8(name, "\uFFFD"))
		}
	}
	return r
}

// boolean gives the fallback for text that is absent or does not parse.
func boolean(text string, fallback bool) bool {
	if text == "" {
		return fallback // ParseBool would allocate an error
	}
	if value, err := strconv.ParseBool(text); err == nil {
		return value
	}
	return fallback
}
