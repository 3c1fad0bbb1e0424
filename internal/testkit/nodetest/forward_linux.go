package nodetest

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
)

// Forward makes a port of this process's loopback, such as an API server's,
// reachable under the same address in the namespace. Calling the result cuts that
// path, open connections included.
func (n *Netns) Forward(t testing.TB, addr string) (cut func()) {
	t.Helper()
	var listener net.Listener
	must(t, n.Do(func() (err error) {
		listener, err = net.Listen("tcp", addr)
		return err
	}))
	ctx, cancel := context.WithCancel(context.Background())
	cut = func() {
		listener.Close()
		cancel()
	}
	t.Cleanup(cut)
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(ctx, near, addr)
		}
	}()
	return cut
}

func relay(ctx context.Context, near net.Conn, addr string) {
	defer near.Close()
	far, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer far.Close()
	ctx, done := context.WithCancel(ctx)
	defer done()
	for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
		go func() {
			defer done()
			_, _ = io.Copy(ends[0], ends[1]) // either end may close
		}()
	}
	<-ctx.Done()
}

// HTTP returns a client whose connections start in the namespace. Give it IP addresses.
func (n *Netns) HTTP() *http.Client {
	return &http.Client{Timeout: longTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, addr string) (conn net.Conn, err error) {
			err = n.Do(func() (err error) {
				conn, err = (&net.Dialer{}).DialContext(ctx, network, addr)
				return err
			})
			return conn, err
		},
	}}
}
