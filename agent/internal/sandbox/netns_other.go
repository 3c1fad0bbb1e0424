//go:build !linux

package sandbox

import (
	"errors"
	"os"
)

var errNeedsLinux = errors.New("network namespaces need Linux")

func idOf(os.FileInfo) ID           { return ID{} }
func checkKind(int) error           { return errNeedsLinux }
func dupFD(int) (int, error)        { return 0, errNeedsLinux }
func enter(int, func() error) error { return errNeedsLinux }
