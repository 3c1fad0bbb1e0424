package xdstest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/diff"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

// isEarly reports whether a workload is a pod that has no IP yet.
func isEarly(w *workload.Workload) bool { return w.GetNode() != "" && len(w.GetAddresses()) == 0 }

// View works out, naively, what a new client is given of a whole state: the node
// view if it has a node and not allPolicies, and otherwise the full view.
func (s State) View(node string, allPolicies bool) State {
	full := node == "" || allPolicies
	view := NewState()
	maps.Copy(view.Services, s.Services)
	for name, p := range s.Policies {
		if full || p.GetScope() == security.Scope_GLOBAL {
			view.Policies[name] = p
		}
	}
	for uid, w := range s.Workloads {
		switch home := node != "" && w.GetNode() == node; {
		case home:
			for _, p := range access.Applying(maps.Values(s.Policies), w) {
				view.Policies[access.Name(p)] = p
			}
		case isEarly(w):
			continue
		case !full:
			w = proto.CloneOf(w)
			w.AuthorizationPolicies = nil
		}
		view.Workloads[uid] = w
	}
	for uid, e := range s.Enrollments {
		if node != "" && e.GetNode() == node {
			view.Enrollments[uid] = e
		}
	}
	return view
}

// For returns a copy of the state with the services as a release of ztunnel is to be given them.
func (s State) For(release ztunnel.Release) State {
	services := map[string]*workload.Service{}
	for name, service := range s.Services {
		if service = forRelease(service, release); service != nil {
			services[name] = service
		}
	}
	s.Services = services
	return s
}

func forRelease(s *workload.Service, release ztunnel.Release) *workload.Service {
	if release < 30 && slices.ContainsFunc(s.GetAddresses(), func(a *workload.NetworkAddress) bool { return a.Length != nil }) {
		return nil
	}
	if release < 28 && s.GetLoadBalancing().GetMode() == workload.LoadBalancing_PASSTHROUGH {
		s = proto.CloneOf(s)
		s.LoadBalancing = nil
	}
	return s
}

// MayRetain reports whether a node's proxy that holds a policy is to keep it,
// though none of its workloads names it.
func (s State) MayRetain(name, node, root string) bool {
	p := s.Policies[name]
	if p.GetScope() != security.Scope_WORKLOAD_SELECTOR {
		return false
	}
	for _, w := range s.Workloads {
		if w.GetNode() == node && w.GetNamespace() == p.GetNamespace() {
			return true
		}
	}
	return p.GetNamespace() == root
}

// Resources lists the state.
func (s State) Resources() (all []client.Resource) {
	for name, w := range s.Workloads {
		all = append(all, client.Resource{Name: name, Workload: w})
	}
	for name, svc := range s.Services {
		all = append(all, client.Resource{Name: name, Service: svc})
	}
	for name, p := range s.Policies {
		all = append(all, client.Resource{Name: name, Authorization: p})
	}
	for name, e := range s.Enrollments {
		all = append(all, client.Resource{Name: name, Enrollment: e})
	}
	return all
}

// Without returns a copy of the state that lacks the named services.
func (s State) Without(services ...string) State {
	s.Services = maps.Clone(s.Services)
	maps.DeleteFunc(s.Services, func(name string, _ *workload.Service) bool { return slices.Contains(services, name) })
	return s
}

// Differences describes how the state differs from another, apart from order
// that means nothing. It returns nil if it does not.
func (s State) Differences(want State) error {
	if equal(s.Workloads, want.Workloads) && equal(s.Services, want.Services) && equal(s.Policies, want.Policies) && equal(s.Enrollments, want.Enrollments) {
		return nil
	}
	var lines []string
	for _, d := range diff.Compare(s.Resources(), want.Resources()) {
		lines = append(lines, fmt.Sprintf("%+v", d))
	}
	if len(lines) == 0 {
		return nil
	}
	return errors.New("what is held (ours) differs from what is wanted (theirs):\n" + strings.Join(lines, "\n"))
}

func equal[M proto.Message](a, b map[string]M) bool {
	return maps.EqualFunc(a, b, func(x, y M) bool { return proto.Equal(x, y) })
}
