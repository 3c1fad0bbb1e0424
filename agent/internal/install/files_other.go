//go:build !linux

package install

import (
	"errors"
	"os"
)

func exchange(_, _ string) error { return errors.ErrUnsupported }

func copyOwner(os.FileInfo, string) {}
