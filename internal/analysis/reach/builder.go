package reach

import (
	"cmp"
	"strings"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/cache"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Builder keeps what a Mesh needs of each resource, which for a pod is a few words. The resources
// are those that pushgen has encoded, so they decode.
type Builder struct {
	opts pushgen.Options
	// podPrefix begins the name of each pod of this cluster.
	podPrefix string

	pods        map[string]servedWorkload // by the resource's name
	others      map[string]otherWorkload
	enrollments map[string]*ambitv1.Enrollment // by the pod's UID
	services    map[string]servedService
	policies    map[string]*policy

	// These have each message by its encoding, once the fields of the single pod are cut.
	commonWorkloads   map[string]*workload.Workload
	commonEnrollments map[string]*ambitv1.Enrollment
	lists             policyLists
	scratch           []byte
}

type servedWorkload struct {
	common  *workload.Workload
	version uint64
}

// An otherWorkload is one that has no pod among the facts.
type otherWorkload struct {
	servedWorkload
	pod *fact.Pod
}

type servedService struct {
	*workload.Service
	version uint64
}

// NewBuilder returns one that has no resource yet.
func NewBuilder(opts pushgen.Options) *Builder {
	opts.ClusterID = cmp.Or(opts.ClusterID, "Kubernetes")
	opts.ClusterDomain = cmp.Or(opts.ClusterDomain, "cluster.local")
	opts.SystemNamespace = cmp.Or(opts.SystemNamespace, "istio-system")
	return &Builder{
		opts: opts, podPrefix: opts.ClusterID + "//Pod/",
		pods: map[string]servedWorkload{}, others: map[string]otherWorkload{}, enrollments: map[string]*ambitv1.Enrollment{},
		services: map[string]servedService{}, policies: map[string]*policy{},
		commonWorkloads: map[string]*workload.Workload{}, commonEnrollments: map[string]*ambitv1.Enrollment{}, lists: policyLists{},
	}
}

// Update takes in changes to the resources. It does not alter a Mesh that was made before.
func (b *Builder) Update(changes []cache.Change) {
	for _, c := range changes {
		switch {
		case c.Type == cache.Enrollment && c.Resource == nil:
			delete(b.enrollments, c.Name)
		case c.Type == cache.Enrollment:
			b.scratch = cut(b.scratch[:0], c.Resource.Body(), ownEnrollmentFields)
			b.enrollments[c.Name] = shared(b.commonEnrollments, b.scratch)
		case c.Type == cache.Authorization && c.Resource == nil:
			delete(b.policies, c.Name)
		case c.Type == cache.Authorization:
			if body := c.Resource.Body(); b.policies[c.Name] == nil || b.policies[c.Name].hash != xxhash.Sum64(body) {
				b.policies[c.Name] = newPolicy(body)
			}
		case c.Resource == nil:
			delete(b.pods, c.Name)
			delete(b.others, c.Name)
			delete(b.services, c.Name)
		default:
			b.setAddress(c.Name, c.Resource.Body())
		}
	}
}

func (b *Builder) setAddress(name string, body []byte) {
	field, _, tag := protowire.ConsumeTag(body)
	inner, _ := protowire.ConsumeBytes(body[tag:])
	version := xxhash.Sum64(body)
	switch {
	case field == serviceField:
		s := &workload.Service{}
		_ = proto.Unmarshal(inner, s)
		b.services[name] = servedService{s, version}
	case strings.HasPrefix(name, b.podPrefix):
		b.scratch = cut(b.scratch[:0], inner, ownPodFields)
		b.pods[name] = servedWorkload{shared(b.commonWorkloads, b.scratch), version}
	default:
		var w workload.Workload
		_ = proto.Unmarshal(inner, &w)
		pod := &fact.Pod{Name: w.GetName(), UID: name, Node: fact.Shared(w.GetNode()), PodTemplate: noTemplate}
		for _, raw := range w.GetAddresses() {
			pod.IPs = append(pod.IPs, addrOf(raw))
		}
		b.scratch = cut(b.scratch[:0], inner, ownWorkloadFields)
		b.others[name] = otherWorkload{servedWorkload{shared(b.commonWorkloads, b.scratch), version}, pod}
	}
}

var noTemplate = &fact.PodTemplate{}

// The fields that differ between the members of a group, or that a pod's fact has too.
var (
	serviceField        = (&workload.Address{}).ProtoReflect().Descriptor().Fields().ByName("service").Number()
	ownEnrollmentFields = fieldsOf(&ambitv1.Enrollment{}, "uid", "name", "namespace", "service_account", "node", "ips", "static_uid")
	ownWorkloadFields   = fieldsOf(&workload.Workload{}, "uid", "name", "addresses", "node", "canonical_name", "canonical_revision", "capacity")
	ownPodFields        = ownWorkloadFields | fieldsOf(&workload.Workload{}, "workload_name", "locality")
)

// A fieldSet has a bit for each field number.
type fieldSet uint64

func fieldsOf(m proto.Message, names ...string) (set fieldSet) {
	for _, name := range names {
		set |= 1 << m.ProtoReflect().Descriptor().Fields().ByTextName(name).Number()
	}
	return set
}

// cut appends a message without some of its fields.
func cut(out, message []byte, fields fieldSet) []byte {
	for len(message) > 0 {
		number, _, size := protowire.ConsumeField(message)
		if fields&(1<<number) == 0 {
			out = append(out, message[:size]...)
		}
		message = message[size:]
	}
	return out
}

// shared decodes a message the first time that it is seen.
func shared[T any, M interface {
	*T
	proto.Message
}](known map[string]M, encoded []byte) M {
	m := known[string(encoded)]
	if m == nil {
		m = new(T)
		_ = proto.Unmarshal(encoded, m)
		known[string(encoded)] = m
	}
	return m
}
