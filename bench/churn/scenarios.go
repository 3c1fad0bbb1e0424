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
		if s.name == name {
			script := s.build(size.WithDefaults())
			script.Name = name
			return script, nil
		}
	}
	return nil, fmt.Errorf("there is no scenario %q; choose one of %s", name, strings.Join(Names(), ", "))
}
