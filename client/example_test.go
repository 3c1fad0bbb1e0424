package client_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/ambit-mesh/ambit/client"
)

// Follow the pods of one node, as a node agent does.
func Example() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	c, err := client.New(client.Config{Node: "worker-1", Types: []client.Type{client.Enrollment}})
	if err != nil {
		log.Print(err)
		return
	}
	log.Print(c.Run(ctx, client.Handler{
		OnUpdate: func(u client.Update) {
			for _, r := range append(u.Added, u.Changed...) {
				fmt.Println(r.Enrollment.GetName(), "is", r.Enrollment.GetMode())
			}
			for _, r := range u.Removed {
				fmt.Println(r.Enrollment.GetName(), "is gone")
			}
		},
		OnSync:       func() { log.Print("in sync") },
		OnDisconnect: func(err error) { log.Print("reconnecting: ", err) },
	}))
}

func ExampleFetch() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	resources, err := client.Fetch(ctx, client.Config{Types: []client.Type{client.Address}})
	if err != nil {
		log.Print(err)
		return
	}
	for _, r := range resources {
		if r.Service != nil {
			fmt.Println(r.Service.GetHostname())
		}
	}
}
