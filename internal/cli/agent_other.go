//go:build !linux

package cli

func shedProgramPages() {}
