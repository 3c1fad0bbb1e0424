//go:build !linux

package netns

import "errors"

// Enter fails, because only Linux has network namespaces.
func Enter() error { return errors.New("a network namespace needs Linux") }
