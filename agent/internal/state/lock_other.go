//go:build !linux

package state

import (
	"errors"
	"os"
)

func lock(*os.File) error { return errors.New("the agent runs only on Linux") }
