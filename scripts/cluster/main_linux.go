// Command cluster is `make cluster`: it runs a cluster of two nodes until it is interrupted.
// Its arguments are image archives to load. It prints the path of a kubeconfig.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/ambit-mesh/ambit/internal/lab/cluster"
)

func main() {
	log.SetFlags(0)
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(archives []string) error {
	if err := cluster.Enter(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	starting, cancel := context.WithTimeout(ctx, cluster.StartTimeout)
	defer cancel()
	log.Print("Starting the control plane and two nodes.")
	c, err := cluster.Start(starting)
	if err != nil {
		return err
	}
	if err := c.Load(starting, archives...); err != nil {
		return errors.Join(err, c.Close())
	}
	log.Printf("The cluster is ready, and its logs are in %s. Ctrl-C removes it. In another terminal:", c.Dir())
	fmt.Printf("export KUBECONFIG=%s\n", c.HostKubeconfig())
	<-ctx.Done()
	return c.Close()
}
