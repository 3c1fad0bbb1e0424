package reach

import (
	"iter"
	"slices"
)

// Targets yields each of the service's ports with its [Service.TargetPort] at an endpoint, and reads each list once.
func (s *Service) Targets(e Endpoint) iter.Seq2[Port, uint32] {
	return func(yield func(Port, uint32) bool) {
		targets := map[uint32]uint32{}
		for _, p := range slices.Concat(s.served.GetPorts(), e.ports.GetPorts()) {
			targets[p.GetServicePort()] = p.GetTargetPort()
		}
		for _, p := range s.Ports {
			if !yield(p, targets[p.Number]) {
				return
			}
		}
	}
}
