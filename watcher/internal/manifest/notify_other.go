//go:build !linux

package manifest

import "errors"

// There is no notifier here, so changes are found by polling alone.
type notifier struct{}

func newNotifier(*activity) (*notifier, error) { return nil, errors.ErrUnsupported }

func (*notifier) close()               {}
func (*notifier) watch(string) error   { return nil }
func (*notifier) keep(map[string]bool) {}
func (*notifier) drain()               {}
