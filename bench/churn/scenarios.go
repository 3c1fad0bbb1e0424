package churn

import (
	"fmt"
	"strings"
)

var scenarios = []struct {
	name, description string
	build             func(Size) *Script
}{
	{"reference", "Lone pods, a storm of pod changes, irrelevant updates and policy edits", reference},
	{"rollout", "Deployments roll out, with 25% surge and 25% unavailable", rollout},
	{"statefulset", "StatefulSets shrink, grow and update, half OrderedReady and half Parallel", statefulSet},
	{"autoscale", "Deployments double and shrink again, in steps that a scaling policy limits", autoscale},
	{"drain", "Nodes are cordoned and drained, and their pods start elsewhere", drain},
	{"join", "Namespaces join the mesh: first the label, then an annotation on each pod", join},
	{"policy", "Policies change their callers and selectors, and come and go", policyEdits},
	{"jobs", "Short Jobs reuse the IPs of pods that have just finished", jobs},
	{"slow-clients", "Steady rollouts, while a tenth of the proxies read slowly", slowClients},
}

// Names lists the scenarios, the reference workload first.
func Names() []string {
	names := make([]string, len(scenarios))
	for i, s := range scenarios {
		names[i] = s.name
	}
	return names
}

// Describe says in one line what a scenario does. It returns "" for an unknown name.
func Describe(name string) string {
	for _, s := range scenarios {
		if s.name == name {
			return s.description
		}
	}
	return ""
}

// New builds a scenario. The same name and size always give the same script.
func New(name string, size Size) (*Script, error) {
	if err := size.Validate(); err != nil {
		return nil, err
	}
	for _, s := range scenarios {
		if s.name == name && size.Remotes > 0 {
			if name != scenarios[0].name {
				return nil, fmt.Errorf("the scenario %s has no remote clusters", name)
			}
			return multicluster(size.WithDefaults()), nil
		} else if s.name == name {
			script := s.build(size.WithDefaults())
			script.Name = name
			return script, nil
		}
	}
	return nil, fmt.Errorf("there is no scenario %q; choose one of %s", name, strings.Join(Names(), ", "))
}
