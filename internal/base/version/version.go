// Package version says which build of ambit is running.
package version

import (
	"runtime/debug"
	"sync"
)

// release is set by the linker, in the programs of a release or an image.
var release string

// String returns the release, as "v1.2.3", or else the module version that the Go toolchain
// stamped on the binary: a tag, or a pseudo-version that names the commit. It is "devel"
// if there is neither.
func String() string { return stamped() }

var stamped = sync.OnceValue(func() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
})
