//go:build !linux

package agent

import (
	"errors"

	"github.com/ambit-mesh/ambit/agent/internal/reconcile"
)

func openKernel(Config) (reconcile.Kernel, reconcile.Probes, error) {
	return nil, nil, errors.New("the agent runs only on Linux")
}
