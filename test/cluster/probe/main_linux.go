// Command probe is what the suite's pods run.
//
//	probe serve          answers HTTP with the port that the connection came from
//	probe call FILE      calls each of $TARGETS ten times a second, and records each call in FILE
//	probe proxy ztunnel  stands in for ztunnel
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var calls sync.WaitGroup
	switch os.Args[1] {
	case "serve":
		go func() { log.Fatal(http.ListenAndServe(":8080", http.HandlerFunc(answer))) }()
	case "call":
		out, err := os.OpenFile(os.Args[2], os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
		if err != nil {
			log.Fatal(err)
		}
		for target := range strings.FieldsSeq(os.Getenv("TARGETS")) {
			name, addr, _ := strings.Cut(target, "=")
			calls.Go(func() { callForAnHour(ctx, out, name, addr) })
		}
	case "proxy":
		go func() { log.Fatal(proxy()) }()
	}
	<-ctx.Done()
	calls.Wait()
}

func answer(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "from ", r.RemoteAddr) }

// callForAnHour writes "UNIX-NANOSECONDS TARGET pending" as a call begins, and the same with proxied,
// direct or failed as it ends. No call waits for another, so an outage counts in proportion to its length.
func callForAnHour(ctx context.Context, out io.Writer, name, addr string) {
	var calls sync.WaitGroup
	defer calls.Wait()
	for i := 0; i < 36000 && ctx.Err() == nil; i++ {
		calls.Go(func() {
			began := time.Now()
			fmt.Fprintln(out, began.UnixNano(), name, "pending")
			result, err := call(addr)
			if result == "direct" { // or a proxy happened to choose the same port, which it will not do twice
				result, err = call(addr)
			}
			if err != nil {
				result = fmt.Sprintf("failed %q", err)
			}
			fmt.Fprintln(out, began.UnixNano(), name, result)
		})
		time.Sleep(100 * time.Millisecond)
	}
}

// call makes a new connection. A proxy at either end shows as another source port.
func call(addr string) (string, error) {
	const limit = 10 * time.Second
	conn, err := net.DialTimeout("tcp", addr, limit)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(limit)); err != nil {
		return "", err
	}
	if _, err := io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n"); err != nil {
		return "", err
	}
	response, err := io.ReadAll(conn)
	switch _, from, ok := strings.Cut(string(response), "from "); {
	case err != nil:
		return "", err
	case !ok:
		return "", fmt.Errorf("the answer was %q", response)
	case from == conn.LocalAddr().String():
		return "direct", nil
	}
	return "proxied", nil
}
