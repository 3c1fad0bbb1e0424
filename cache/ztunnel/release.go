// Package ztunnel says which releases of ztunnel ambit supports, and what each understands.
package ztunnel

import (
	"fmt"
	"math"
	"regexp"
	"strconv"

	"github.com/ambit-mesh/ambit/cache"
)

// A Release is the minor version of an Istio 1.x release.
type Release uint16

// The releases from which ztunnel differs in a way that matters to ambit.
const (
	// Oldest is the oldest that is supported.
	Oldest Release = 26
	// Passthrough takes the load balancing mode PASSTHROUGH. Older ones reject the service.
	Passthrough Release = 28
	// Ranges takes a CIDR as a service's address. Older ones take its first address.
	Ranges Release = 30
	// Visibility keeps a service to its namespace. Older ones ignore that.
	Visibility Release = 31
	// Canaries splits traffic between waypoints. Older ones ignore that.
	Canaries Release = 31
	// Versions reconnects with the versions that it holds. Older ones are sent their whole state again.
	Versions Release = 31
	// Newest stands for a proxy that does not give its version.
	Newest Release = math.MaxUint16
)

// The codes of the findings that depend on a release.
const (
	CodeUnsupported = "unsupported-proxy"
	CodeNeedsNewer  = "needs-newer-proxy"
)

var versionPattern = regexp.MustCompile(`^v?1\.(\d{1,2})(\D|$)`)

// ReleaseOf reads a version such as "1.29.6" or "1.30-distroless". It returns Newest
// for any other text.
func ReleaseOf(version string) Release {
	match := versionPattern.FindStringSubmatch(version)
	if match == nil {
		return Newest
	}
	minor, _ := strconv.Atoi(match[1]) // the pattern admits only digits
	return Release(minor)
}

// String gives "1.29", or "unknown" for Newest.
func (r Release) String() string {
	if r == Newest {
		return "unknown"
	}
	return fmt.Sprint("1.", uint16(r))
}

// Lacks returns the features that the release must not be sent.
func (r Release) Lacks() (lacks cache.Features) {
	if r < Passthrough {
		lacks |= cache.Passthrough
	}
	if r < Ranges {
		lacks |= cache.Ranges
	}
	return lacks
}
