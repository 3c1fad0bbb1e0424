package enroll_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	none    = ambitv1.Enrollment_NONE
	ambient = ambitv1.Enrollment_AMBIENT
	sidecar = ambitv1.Enrollment_SIDECAR
	refused = ambitv1.Enrollment_REFUSED

	traffic = "traffic.sidecar.istio.io/"
	reroute = "istio.io/reroute-virtual-interfaces"
	inject  = "sidecar.istio.io/inject"
)

type world struct {
	corev1.Pod
	in     enroll.Input
	config enroll.Config
}

type edit func(*world)
type edits = []edit

func decide(changes ...edit) *ambitv1.Enrollment {
	w := world{in: enroll.Input{Discovered: true}, config: enroll.DefaultConfig()}
	w.ObjectMeta = metav1.ObjectMeta{Namespace: "shop", Name: "cart", Labels: map[string]string{}, Annotations: map[string]string{}}
	for _, change := range changes {
		change(&w)
	}
	w.in.Pod = fact.NewPod(&w.Pod)
	return w.config.Decide(w.in)
}

func label(k, v string) edit    { return func(w *world) { w.Labels[k] = v } }
func annotate(k, v string) edit { return func(w *world) { w.Annotations[k] = v } }
func podMode(v string) edit     { return label("istio.io/dataplane-mode", v) }
func handler(v string) edit     { return func(w *world) { w.in.RuntimeHandler = v } }
func args(v ...string) edit     { return func(w *world) { w.Spec.Containers[0].Args = v } }
func excluded(w *world)         { w.Namespace = "kube-system" }
func undiscovered(w *world)     { w.in.Discovered = false }
func hostNetwork(w *world)      { w.Spec.HostNetwork = true }
func proxy(w *world)            { w.Spec.Containers = []corev1.Container{{Name: "istio-proxy"}} }
func injected(w *world)         { proxy(w); w.Annotations["sidecar.istio.io/status"] = "" }

func nsMode(v string) edit {
	return func(w *world) { w.in.NamespaceLabels = fact.NewLabels(map[string]string{"istio.io/dataplane-mode": v}) }
}

func env(k, v string) edit {
	return func(w *world) {
		w.Spec.Containers[0].Env = append(w.Spec.Containers[0].Env, corev1.EnvVar{Name: k, Value: v})
	}
}

func runAs(user, group int64) edit {
	return func(w *world) {
		w.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{RunAsUser: &user, RunAsGroup: &group}
	}
}

func TestMode(t *testing.T) {
	for name, tc := range map[string]struct {
		edits  edits
		mode   ambitv1.Enrollment_Mode
		reason string
	}{
		"no labels":                {nil, none, "label the pod or its namespace"},
		"pod label":                {edits{podMode("ambient")}, ambient, "pod is labeled"},
		"namespace label":          {edits{nsMode("ambient")}, ambient, "namespace is labeled"},
		"pod beats namespace none": {edits{podMode("ambient"), nsMode("none")}, ambient, "pod is labeled"},
		"pod opts out":             {edits{podMode("none"), nsMode("ambient")}, none, "opts out"},
		"other pod value":          {edits{podMode("x"), nsMode("ambient")}, ambient, "namespace is labeled"},
		"case matters":             {edits{podMode("Ambient")}, none, "label the pod"},
		"excluded":                 {edits{podMode("ambient"), excluded}, none, "excluded"},
		"undiscovered":             {edits{podMode("ambient"), undiscovered}, none, "discoverySelectors"},
		"host network":             {edits{podMode("ambient"), hostNetwork}, none, "hostNetwork"},
		"terminating":              {edits{podMode("ambient"), func(w *world) { w.DeletionTimestamp = &metav1.Time{} }}, ambient, "pod is labeled"},
		"sidecar settings ignored": {edits{podMode("ambient"), annotate(traffic+"excludeInboundPorts", "x")}, ambient, "pod is labeled"},
		"proxy without status":     {edits{proxy}, none, "label the pod"},
		"ambient beats bare proxy": {edits{proxy, nsMode("ambient")}, ambient, "namespace is labeled"},

		"injected":               {edits{injected}, sidecar, "sidecar"},
		"injected beats ambient": {edits{injected, podMode("ambient")}, sidecar, "sidecar"},
		"injected, mode none":    {edits{injected, podMode("none")}, sidecar, "sidecar"},
		"native sidecar":         {edits{injected, func(w *world) { w.Spec.InitContainers, w.Spec.Containers = w.Spec.Containers, nil }}, sidecar, "sidecar"},
		"sidecar excluded":       {edits{injected, excluded}, none, "excluded"},
		"sidecar undiscovered":   {edits{injected, undiscovered}, none, "discoverySelectors"},
		"sidecar host network":   {edits{injected, hostNetwork}, none, "hostNetwork"},
		"istio-init":             {edits{injected, func(w *world) { w.Spec.InitContainers = []corev1.Container{{Name: "istio-init"}} }}, none, "istio-init"},
		"proxyless":              {edits{injected, env("DISABLE_ENVOY", "1")}, none, "DISABLE_ENVOY"},
		"proxyless unparsable":   {edits{injected, env("DISABLE_ENVOY", "yes")}, sidecar, "sidecar"},
		"no proxy":               {edits{injected, podMode("ambient"), func(w *world) { w.Spec.Containers = nil }}, none, "no istio-proxy"},
		"router":                 {edits{injected, args("proxy", "router")}, none, "gateway"},
		"sidecar role":           {edits{injected, args("proxy", "sidecar")}, sidecar, "sidecar"},
		"other command":          {edits{injected, args("run", "router")}, sidecar, "sidecar"},
		"inject label":           {edits{injected, label(inject, "false")}, none, "inject=false"},
		"inject annotation":      {edits{injected, annotate(inject, "F")}, none, "inject=false"},
		"empty label hides":      {edits{injected, label(inject, ""), annotate(inject, "false")}, sidecar, "sidecar"},
		"inject unparsable":      {edits{injected, annotate(inject, "no")}, sidecar, "sidecar"},
		"invalid but uncaptured": {edits{injected, label(inject, "false"), annotate(traffic+"excludeInboundPorts", "x")}, none, "inject=false"},
		"impossible user":        {edits{injected, runAs(1<<32, 1)}, refused, "runAsUser"},

		"sandboxed ambient": {edits{nsMode("ambient"), handler("kata-qemu")}, refused, `"kata-qemu"`},
		"sandboxed sidecar": {edits{injected, handler("runsc")}, refused, `"runsc"`},
		"a gVisor platform": {edits{injected, handler("runsc-kvm")}, refused, `"runsc-kvm"`},
		"sandboxed outside": {edits{handler("gvisor")}, none, "label the pod"},
		"plain handler":     {edits{nsMode("ambient"), handler("runc")}, ambient, "namespace"},
		"no handler, glob":  {edits{nsMode("ambient"), func(w *world) { w.config.SandboxedHandlers = []string{"*"} }}, ambient, "namespace"},
	} {
		e := decide(tc.edits...)
		if e.GetMode() != tc.mode || !strings.Contains(e.GetReason(), tc.reason) {
			t.Errorf("%s: got %v %q, want %v with %q", name, e.GetMode(), e.GetReason(), tc.mode, tc.reason)
		}
		if (e.GetAmbient() != nil) != (tc.mode == ambient) || (e.GetSidecar() != nil) != (tc.mode == sidecar) {
			t.Errorf("%s: mode %v has the settings %v", name, tc.mode, e.GetRedirect())
		}
	}
}

func TestFinishedPodHasNoEnrollment(t *testing.T) {
	for _, phase := range []corev1.PodPhase{corev1.PodSucceeded, corev1.PodFailed} {
		if e := decide(podMode("ambient"), func(w *world) { w.Status.Phase = phase }); e != nil {
			t.Errorf("%s: got %v", phase, e)
		}
	}
}

func check(t *testing.T, name string, got proto.Message, wantText string) {
	t.Helper()
	want := got.ProtoReflect().New().Interface()
	if err := prototext.Unmarshal([]byte(wantText), want); err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", name, diff)
	}
}

func TestIdentity(t *testing.T) {
	e := decide(func(w *world) {
		w.UID, w.Spec.NodeName, w.Spec.ServiceAccountName = "u1", "n1", "sa"
		w.Status.PodIPs = []corev1.PodIP{{IP: "fd00::1"}, {IP: "10.0.0.1"}}
	})
	e.Reason = ""
	check(t, "identity", e, `uid:"u1" name:"cart" namespace:"shop" service_account:"sa" node:"n1" ips:["fd00::1","10.0.0.1"]`)
}

func TestAmbientSettings(t *testing.T) {
	const dns, bypass = "ambient.istio.io/dns-capture", "ambient.istio.io/bypass-inbound-capture"
	off := func(w *world) { w.config.DNSCapture, w.config.IPv6 = false, false }
	for name, tc := range map[string]struct {
		edits edits
		want  string
	}{
		"defaults":          {nil, `dns_capture:true ipv6:true`},
		"configured off":    {edits{off}, ``},
		"DNS off":           {edits{annotate(dns, "false")}, `ipv6:true`},
		"DNS on":            {edits{off, annotate(dns, "T")}, `dns_capture:true`},
		"DNS unparsable":    {edits{annotate(dns, "no")}, `dns_capture:true ipv6:true`},
		"bypass":            {edits{off, annotate(bypass, "1")}, `bypass_inbound_capture:true`},
		"bypass unparsable": {edits{off, annotate(bypass, "yes")}, ``},
		"interfaces":        {edits{off, annotate(reroute, " br0,, 9 x ,\xff")}, `reroute_virtual_interfaces:["br0","9 x","\uFFFD"]`},
		"no kubevirt key":   {edits{off, annotate(traffic+"kubevirtInterfaces", "br0")}, ``},
	} {
		check(t, name, decide(append(tc.edits, podMode("ambient"))...).GetAmbient(), tc.want)
	}
}

func TestSidecarSettings(t *testing.T) {
	const (
		allIn   = ` include_all_inbound_ports:true `
		own     = ` exclude_inbound_ports:[15020,15021,15090] `
		allOut  = ` include_all_outbound_ip_ranges:true `
		status  = ` exclude_outbound_ports:15020 `
		ids     = ` proxy_uid:1337 proxy_gid:1337 `
		in, out = allIn + own, allOut + status
		all     = in + out + ids
	)
	set := func(key, value string) edit { return annotate(traffic+key, value) }
	for name, tc := range map[string]struct {
		edits edits
		want  string
	}{
		"defaults":         {nil, all},
		"stated defaults":  {edits{set("includeInboundPorts", "*"), set("includeOutboundIPRanges", "*"), annotate("sidecar.istio.io/interceptionMode", "REDIRECT")}, all},
		"TPROXY":           {edits{annotate("sidecar.istio.io/interceptionMode", "TPROXY")}, all + `interception_mode:TPROXY`},
		"inbound list":     {edits{set("includeInboundPorts", " 0, 65535 ")}, own + out + ids + `include_inbound_ports:[0,65535]`},
		"no inbound":       {edits{set("includeInboundPorts", "")}, own + out + ids},
		"unused exclusion": {edits{set("includeInboundPorts", "80"), set("excludeInboundPorts", "*")}, own + out + ids + `include_inbound_ports:80`},
		"exclude inbound":  {edits{set("excludeInboundPorts", "22,15021,22")}, allIn + out + ids + `exclude_inbound_ports:[22,15021,15020,15090]`},
		"exclude nothing":  {edits{set("excludeInboundPorts", "")}, all},
		"ranges":           {edits{set("includeOutboundIPRanges", "10.0.0.0/8,fd00::/8")}, in + status + ids + `include_outbound_ip_ranges:["10.0.0.0/8","fd00::/8"]`},
		"no ranges":        {edits{set("includeOutboundIPRanges", "")}, in + status + ids},
		"exclude ranges":   {edits{set("excludeOutboundIPRanges", "10.1.2.3/32")}, all + `exclude_outbound_ip_ranges:"10.1.2.3/32"`},
		"outbound ports":   {edits{set("includeOutboundPorts", "443")}, all + `include_outbound_ports:443`},
		"replace default":  {edits{set("excludeOutboundPorts", "5432")}, in + allOut + ids + `exclude_outbound_ports:5432`},
		"empty is a value": {edits{set("excludeOutboundPorts", "")}, in + allOut + ids},
		"interfaces":       {edits{set("excludeInterfaces", "net1, a_b.c-789012345")}, all + `exclude_interfaces:["net1","a_b.c-789012345"]`},
		"kubevirt":         {edits{set("kubevirtInterfaces", "k6t")}, all + `reroute_virtual_interfaces:"k6t"`},
		"reroute wins":     {edits{set("kubevirtInterfaces", "!"), annotate(reroute, "br0")}, all + `reroute_virtual_interfaces:"br0"`},
		"empty reroute":    {edits{set("kubevirtInterfaces", "k6t"), annotate(reroute, "")}, all},
		"identity":         {edits{runAs(1000, 2000)}, in + out + `proxy_uid:1000 proxy_gid:2000`},
		"root":             {edits{runAs(0, 0)}, all},
		"DNS":              {edits{env("ISTIO_META_DNS_CAPTURE", "true")}, all + `dns_capture:true`},
		"dual stack":       {edits{env("ISTIO_DUAL_STACK", "true")}, all + `dual_stack:true`},
		"drop invalid":     {edits{env("INVALID_DROP", "true")}, all + `drop_invalid:true`},
		"last env wins":    {edits{env("INVALID_DROP", "true"), env("INVALID_DROP", "yes")}, all},
	} {
		check(t, name, decide(append(edits{injected}, tc.edits...)...).GetSidecar(), tc.want)
	}
}

func TestInvalidSidecarAnnotationIsRefused(t *testing.T) {
	ports := []string{"80,", ",", "65536", "-1", "+1", "80-90", "http", "*,80", " * ", strings.Repeat("9", 1<<16)}
	ranges := []string{"10.0.0.1", "10.0.0.0/33", "10.0.0.0/8,", "10.0.0.0/8, 11.0.0.0/8", " ", "*,10.0.0.0/8"}
	interfaces := []string{"eth0,", "0eth", "a234567890123456", "a b", "a\nb", "*", "\xff"}
	for key, values := range map[string][]string{
		"sidecar.istio.io/interceptionMode": {"NONE", "", "tproxy"},
		traffic + "includeInboundPorts":     ports,
		traffic + "excludeInboundPorts":     append([]string{"*"}, ports...),
		traffic + "includeOutboundPorts":    append([]string{"*"}, ports...),
		traffic + "excludeOutboundPorts":    append([]string{"*"}, ports...),
		traffic + "includeOutboundIPRanges": ranges,
		traffic + "excludeOutboundIPRanges": append([]string{"*"}, ranges...),
		traffic + "excludeInterfaces":       interfaces,
		traffic + "kubevirtInterfaces":      interfaces,
		reroute:                             interfaces,
	} {
		for _, value := range values {
			e := decide(injected, annotate(key, value))
			if e.GetMode() != refused || e.GetRedirect() != nil || !strings.Contains(e.GetReason(), key) || len(e.GetReason()) > 250 {
				t.Errorf("%s=%.20q: got %.300s, want REFUSED with a short reason that names the key", key, value, e)
			}
			if _, err := proto.Marshal(e); err != nil {
				t.Errorf("%s=%.20q: %v", key, value, err)
			}
		}
	}
}

func TestValidate(t *testing.T) {
	for _, c := range []enroll.Config{{}, enroll.DefaultConfig()} {
		if err := c.Validate(); err != nil {
			t.Errorf("%+v: %v", c, err)
		}
	}
	for _, c := range []enroll.Config{
		{ExcludeNamespaces: []string{"kube-*"}},
		{ExcludeNamespaces: []string{""}},
		{SandboxedHandlers: []string{"kata["}},
		{SandboxedHandlers: []string{""}},
		{SandboxedHandlers: []string{" runsc"}},
	} {
		if c.Validate() == nil {
			t.Errorf("%+v: no error", c)
		}
	}
}

func TestWhatTheAgentNeedsBesidesTheMode(t *testing.T) {
	decide := func(static, redirection string) *ambitv1.Enrollment {
		return enroll.DefaultConfig().Decide(enroll.Input{Discovered: true, Pod: fact.NewPod(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{corev1.MirrorPodAnnotationKey: static, fact.AnnotationRedirection: redirection}},
			Spec:       corev1.PodSpec{HostNetwork: true, InitContainers: []corev1.Container{{Name: "istio-init"}}},
		})})
	}
	if e := decide("5a5a", "pending"); e.GetStaticUid() != "5a5a" || e.GetRedirection() != "pending" || !e.GetIstioInit() || !e.GetHostNetwork() {
		t.Errorf("got %v, want all four fields", e)
	}
	for _, text := range []string{strings.Repeat("a", 65), "\xff"} {
		if e := decide(text, text); e.GetStaticUid() != "" || e.GetRedirection() != "" {
			t.Errorf("got %v, want %q left out", e, text)
		}
	}
}
