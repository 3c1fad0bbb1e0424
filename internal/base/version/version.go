// Package version says which build of ambit is running.
package version

import (
	"runtime/debug"
	"sync"
)

// String returns the module version that the Go toolchain stamped on the binary:
// a tag, or a pseudo-version that names the commit. It is "devel" if there is none.
func String() string { return stamped() }

var stamped = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
})
