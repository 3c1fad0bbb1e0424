package httpserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// pipes is a listener in memory, so that a test's clock can be fake.
type pipes struct {
	net.Listener
	conns  chan net.Conn
	closed sync.Once
}

func (p *pipes) Accept() (net.Conn, error) {
	if c, ok := <-p.conns; ok {
		return c, nil
	}
	return nil, net.ErrClosed
}

func (p *pipes) Close() error {
	p.closed.Do(func() { close(p.conns) })
	return nil
}

// send opens a connection, and sends text on it without reading.
func (p *pipes) send(text string) net.Conn {
	near, far := net.Pipe()
	p.conns <- near
	go func() { _, _ = io.WriteString(far, text) }() // it ends when near is closed
	synctest.Wait()
	return far
}

func serve(t *testing.T, handler http.HandlerFunc) *pipes {
	p := &pipes{conns: make(chan net.Conn)}
	go func() {
		if err := Serve(t.Context(), p, handler, slog.Default()); err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() { time.Sleep(time.Minute) })
	return p
}

func open(conns []net.Conn) (n int) {
	synctest.Wait()
	for _, c := range conns {
		if c.SetWriteDeadline(time.Time{}) == nil {
			n++
		}
	}
	return n
}

const probe = "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"

func TestAFullPortAnswersAProbeAndEmptiesWithinAMinute(t *testing.T) {
	for name, text := range map[string]string{
		"silent":            "",
		"unfinished header": "GET / HTTP/1.1\r\nHost: a\r\nX: ",
		"missing body":      "GET / HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\n",
		"missing chunk":     "GET / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n",
		"unread answer":     "GET / HTTP/1.1\r\nHost: a\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "%9000s", "ok") })
				var conns []net.Conn
				for range maxConns + 50 {
					conns = append(conns, p.send(text))
				}
				start := time.Now()
				if got, _ := io.ReadAll(p.send(probe)); !strings.HasPrefix(string(got), "HTTP/1.1 200") || time.Since(start) > 0 {
					t.Errorf("after %v the probe got %.30q", time.Since(start), got)
				}
				if n := open(conns); n != maxConns-1 {
					t.Errorf("%d connections are open, want %d", n, maxConns-1)
				}
				if time.Sleep(time.Minute); open(conns) != 0 {
					t.Errorf("%d connections outlast a minute", open(conns))
				}
			})
		})
	}
}

func TestARequestBeingAnsweredOutlastsAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var canceled atomic.Bool
		p := serve(t, func(_ http.ResponseWriter, req *http.Request) {
			time.Sleep(time.Second)
			canceled.Store(errors.Is(req.Context().Err(), context.Canceled))
		})
		slow := p.send(probe)
		for range maxConns + 50 {
			p.send("")
		}
		if got, _ := io.ReadAll(slow); !strings.HasPrefix(string(got), "HTTP/1.1 200") || canceled.Load() {
			t.Errorf("got %.30q", got)
		}
	})
}

func TestLargeHeadersAndBodiesAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := serve(t, func(http.ResponseWriter, *http.Request) {})
		for header, want := range map[string]string{"X: " + strings.Repeat("x", 60000): "431", "Content-Length: 10": "413"} {
			got, _ := io.ReadAll(p.send("GET / HTTP/1.1\r\nHost: a\r\n" + header + "\r\n\r\n"))
			if !strings.HasPrefix(string(got), "HTTP/1.1 "+want) {
				t.Errorf("%.20s: got %.30q, want %s", header, got, want)
			}
		}
	})
}
