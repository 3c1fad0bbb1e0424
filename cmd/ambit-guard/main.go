// Command ambit-guard is the init container that waits until its pod's traffic is captured.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/ambit-mesh/ambit/agent/guard"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := guard.Wait(ctx, os.DirFS("/"), os.Stderr)
	if stop(); err != nil {
		os.Exit(1)
	}
}
