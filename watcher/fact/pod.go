package fact

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A Pod is a pod that has not finished.
type Pod struct {
	Name string
	UID  string
	Node string
	// IPs has the primary address first. It is empty when BadIP is set.
	IPs []netip.Addr
	// Ready is false for a terminating pod, whatever its conditions say.
	Ready bool
	*PodTemplate
}

// A PodTemplate has the fields that the replicas of a workload have in common, or that are
// seldom set. Pods with equal ones mostly share one copy.
type PodTemplate struct {
	Namespace      string
	ServiceAccount string
	RuntimeClass   string
	// StaticUID is kubelet's UID for the static pod that this one mirrors, if any.
	StaticUID string
	// WorkloadName is the name of what runs the pod, such as its Deployment.
	WorkloadName string
	Labels       Labels
	// Annotations has only those that decide capture, and the revision of the pod's sidecar.
	Annotations Labels
	// Applied is empty unless kubectl has applied the pod itself.
	Applied Applied
	// BadIP is an address in the pod's status that does not parse.
	BadIP string
	// Ports are the named TCP container ports, the first of each name.
	Ports []NamedPort
	// Proxy describes the container named istio-proxy, if there is one.
	Proxy       *Proxy
	HostNetwork bool
	// Injected says that the annotation sidecar.istio.io/status is set.
	Injected bool
	// HasIstioInit says that a container is named istio-init.
	HasIstioInit bool
	// Guarded says that an init container is named GuardContainer.
	Guarded bool
}

// GuardContainer is the init container that waits until its pod is captured.
const GuardContainer = "ambit-guard"

// A NamedPort is a port number that can be referred to by name.
type NamedPort struct {
	Name   string
	Number uint32
}

// A Proxy is a pod's istio-proxy container.
type Proxy struct {
	// Role is the argument after "proxy", such as "sidecar" or "router".
	Role string
	// RunAsUser and RunAsGroup are 0 when unset.
	RunAsUser, RunAsGroup int64
	// Env has only the variables that decide capture.
	Env Labels
}

// ReadPod returns what NewPod does.
func (Reader) ReadPod(p *corev1.Pod) (Fact, error) {
	if pod := NewPod(p); pod != nil {
		return pod, nil
	}
	return nil, nil // a nil *Pod would be a Fact that is not nil
}

// NewPod summarises a pod. It returns nil for one that has succeeded or failed.
func NewPod(p *corev1.Pod) *Pod {
	if p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed {
		return nil
	}
	pod := &Pod{Name: p.Name, UID: string(p.UID), Node: Shared(p.Spec.NodeName), Ready: p.DeletionTimestamp == nil && isReady(p)}
	f := &PodTemplate{
		Namespace:      Shared(p.Namespace),
		ServiceAccount: Shared(p.Spec.ServiceAccountName),
		StaticUID:      p.Annotations[corev1.MirrorPodAnnotationKey],
		WorkloadName:   workloadName(p),
		Labels:         NewLabels(p.Labels),
		Annotations: pick(p.Annotations, AnnotationRedirection, AnnotationDNSCapture, AnnotationBypassInbound,
			AnnotationRerouteInterfaces, SidecarInject, AnnotationInterceptionMode,
			AnnotationIncludeInboundPorts, AnnotationExcludeInboundPorts, AnnotationIncludeOutboundIPs,
			AnnotationExcludeOutboundIPs, AnnotationIncludeOutboundPorts, AnnotationExcludeOutboundPorts,
			AnnotationExcludeInterfaces, AnnotationKubevirtInterfaces, LabelRevision),
		HostNetwork: p.Spec.HostNetwork,
	}
	if p.Spec.RuntimeClassName != nil {
		f.RuntimeClass = *p.Spec.RuntimeClassName
	}
	f.Applied = appliedKeys(p.Annotations, nil, f.Labels, f.Annotations)
	_, f.Injected = p.Annotations[AnnotationSidecarStatus]
	pod.IPs, f.BadIP = podIPs(&p.Status)
	portNames := map[string]bool{"": true}
	for i := range p.Spec.Containers {
		f.addContainer(&p.Spec.Containers[i], true, portNames)
	}
	for i := range p.Spec.InitContainers {
		c := &p.Spec.InitContainers[i]
		f.Guarded = f.Guarded || c.Name == GuardContainer
		f.addContainer(c, c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways, portNames)
	}
	pod.PodTemplate = f.shared()
	return pod
}

// FindPort returns the number of the port with the given name.
func FindPort(ports []NamedPort, name string) (uint32, bool) {
	for _, p := range ports {
		if p.Name == name {
			return p.Number, true
		}
	}
	return 0, false
}

func (f *PodTemplate) addContainer(c *corev1.Container, keepsRunning bool, portNames map[string]bool) {
	switch c.Name {
	case "istio-init":
		f.HasIstioInit = true
	case "istio-proxy":
		f.Proxy = newProxy(c)
	}
	if !keepsRunning {
		return
	}
	for _, p := range c.Ports {
		if !portNames[p.Name] && p.Protocol == corev1.ProtocolTCP {
			portNames[p.Name] = true
			f.Ports = append(f.Ports, NamedPort{Shared(p.Name), uint32(p.ContainerPort)})
		}
	}
}

func newProxy(c *corev1.Container) *Proxy {
	p := &Proxy{}
	if len(c.Args) >= 2 && c.Args[0] == "proxy" {
		p.Role = c.Args[1]
	}
	if sc := c.SecurityContext; sc != nil {
		if sc.RunAsUser != nil {
			p.RunAsUser = *sc.RunAsUser
		}
		if sc.RunAsGroup != nil {
			p.RunAsGroup = *sc.RunAsGroup
		}
	}
	env := make(map[string]string, len(c.Env))
	for _, e := range c.Env {
		env[e.Name] = e.Value
	}
	p.Env = pick(env, EnvDisableEnvoy, EnvDNSCapture, EnvDualStack, EnvInvalidDrop)
	return p
}

func isReady(p *corev1.Pod) bool {
	i := slices.IndexFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })
	return i >= 0 && p.Status.Conditions[i].Status == corev1.ConditionTrue
}

func podIPs(s *corev1.PodStatus) (ips []netip.Addr, bad string) {
	listed := s.PodIPs
	if len(listed) == 0 && s.PodIP != "" {
		listed = []corev1.PodIP{{IP: s.PodIP}}
	}
	for _, text := range listed {
		ip, err := netip.ParseAddr(text.IP)
		if err != nil {
			return nil, `"` + text.IP + `"`
		}
		ips = append(ips, ip)
	}
	return ips, ""
}

// cronSuffix is the schedule time that a CronJob appends to the names of its Jobs.
var cronSuffix = regexp.MustCompile(`^(.+)-\d{8,10}$`)

func workloadName(p *corev1.Pod) string {
	if name, ok := p.Labels[LabelWorkloadName]; ok {
		return name
	}
	owner := metav1.GetControllerOfNoCopy(p)
	if p.GenerateName == "" || owner == nil {
		return p.Name
	}
	switch owner.Kind {
	case "ReplicaSet":
		for _, label := range []string{"pod-template-hash", "rollouts-pod-template-hash"} {
			if hash := p.Labels[label]; hash != "" && strings.HasSuffix(owner.Name, hash) {
				return strings.TrimSuffix(owner.Name, "-"+hash)
			}
		}
	case "ReplicationController":
		if name := p.Labels["deploymentconfig"]; name != "" {
			return name
		}
	case "Job":
		if m := cronSuffix.FindStringSubmatch(owner.Name); m != nil {
			return m[1]
		}
	}
	return owner.Name
}
