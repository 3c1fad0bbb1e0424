package preview

import (
	"fmt"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// Targets words the first few workloads or services of a change, and counts the rest.
func Targets(change *ambitv1.AccessChange, most int) string {
	names := change.GetWorkloads()
	if change.GetServices().GetTotal() > 0 {
		names = change.GetServices()
	}
	shown := names.GetNames()[:min(len(names.GetNames()), most)]
	if rest := int(names.GetTotal()) - len(shown); rest > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), rest)
	}
	return strings.Join(shown, ", ")
}

// Scope words the ports of a gain or a loss, and the callers' addresses if those matter.
func Scope(a *ambitv1.Access) string {
	text := reach.PortsText(a.GetPorts(), a.GetAllPorts())
	if a.GetSource() != "" {
		text += " from " + a.GetSource()
	}
	return text
}

// Lines words a change: a heading, and then its gains and losses, indented.
func Lines(change *ambitv1.AccessChange) []string {
	lines := []string{"Access to " + Targets(change, 8) + ":"}
	add := func(verb string, list []*ambitv1.Access) {
		for _, a := range list {
			lines = append(lines, fmt.Sprintf("  %s on %s, by:", verb, Scope(a)))
			for _, caller := range a.GetCallers().GetNames() {
				lines = append(lines, "    "+caller)
			}
			if rest := int(a.GetCallers().GetTotal()) - len(a.GetCallers().GetNames()); rest > 0 {
				lines = append(lines, fmt.Sprintf("    and %d more", rest))
			}
		}
	}
	add("gained", change.GetGained())
	add("lost", change.GetLost())
	if change.GetPath() != "" {
		lines = append(lines, "  "+change.GetPath())
	}
	return lines
}
