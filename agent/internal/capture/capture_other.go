//go:build !linux

package capture

import (
	"errors"
	"net/netip"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
)

var errNeedsLinux = errors.New("traffic capture needs Linux")

// Apply needs Linux.
func Apply(*sandbox.Netns, Redirect) error { return errNeedsLinux }

// Check needs Linux.
func Check(*sandbox.Netns, Redirect) (string, error) { return "", errNeedsLinux }

// Applied needs Linux.
func Applied(*sandbox.Netns) (bool, error) { return false, errNeedsLinux }

// Remove needs Linux.
func Remove(*sandbox.Netns) error { return errNeedsLinux }

// FindIstio needs Linux.
func FindIstio(*sandbox.Netns) (Istio, error) { return Istio{}, errNeedsLinux }

// RemoveIstio needs Linux.
func RemoveIstio(*sandbox.Netns) (Istio, error) { return Istio{}, errNeedsLinux }

// Probes needs Linux.
type Probes struct{}

// NewProbes needs Linux.
func NewProbes(*sandbox.Netns, uint32) *Probes { return &Probes{} }

// Set needs Linux.
func (*Probes) Set(string, []netip.Addr) error { return errNeedsLinux }

// Delete needs Linux.
func (*Probes) Delete(string) error { return errNeedsLinux }

// Sync needs Linux.
func (*Probes) Sync(map[string][]netip.Addr) (bool, error) { return false, errNeedsLinux }

// Remove needs Linux.
func (*Probes) Remove() error { return errNeedsLinux }
