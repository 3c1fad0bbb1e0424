// Package httpserver serves requests on a port that anyone may reach, within fixed bounds.
//
// When the port is full, a new connection replaces one that has no request being answered, or one
// of the address that has the most. So a probe never waits behind unfinished requests.
package httpserver

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/fair"
)

const (
	maxConns = 512
	// maxHeaderBytes leaves room for a token and a browser's cookies.
	maxHeaderBytes = 32 << 10
	readTimeout    = 10 * time.Second
	// writeTimeout covers making an answer and sending it. A handler may extend it.
	writeTimeout = 30 * time.Second
	idleTimeout  = 45 * time.Second
)

type connKey struct{}

// Serve serves until ctx ends or the listener fails, and closes the listener and its connections.
// It returns nil if ctx ended. No request may have a body.
func Serve(ctx context.Context, l net.Listener, handler http.Handler, log *slog.Logger) error {
	return run(ctx, listener{l, fair.NewPool(maxConns)}, 0, handler, log)
}

// ServeTLS is Serve for HTTP/1.1 over TLS. A request may have a body of a stated length up to maxBody.
func ServeTLS(ctx context.Context, l net.Listener, config *tls.Config, maxBody int64, handler http.Handler, log *slog.Logger) error {
	return run(ctx, tls.NewListener(listener{l, fair.NewPool(maxConns)}, config), maxBody, handler, log)
}

func run(ctx context.Context, l net.Listener, maxBody int64, handler http.Handler, log *slog.Logger) error {
	refusal := "no request to this port takes a body"
	if maxBody > 0 {
		refusal = fmt.Sprintf("a body needs a Content-Length of at most %d bytes", maxBody)
	}
	s := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.ContentLength < 0 || req.ContentLength > maxBody {
				// net/http would wait for the body before it sends an answer.
				_ = http.NewResponseController(w).SetReadDeadline(time.Now()) // its own writer supports this
				w.Header().Set("Connection", "close")
				http.Error(w, refusal, http.StatusRequestEntityTooLarge)
				return
			}
			c := req.Context().Value(connKey{}).(*conn)
			c.answering.Store(true)
			c.slot.SetIdle(false)
			defer c.slot.SetIdle(true)
			defer c.answering.Store(false)
			handler.ServeHTTP(w, req)
		}),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			if secured, ok := c.(*tls.Conn); ok {
				c = secured.NetConn()
			}
			return context.WithValue(ctx, connKey{}, c)
		},
		ReadTimeout:    readTimeout,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { s.Close() })()
	if err := s.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

type listener struct {
	net.Listener
	pool *fair.Pool
}

func (l listener) Accept() (net.Conn, error) {
	for {
		raw, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if slot := l.pool.Take(fair.Host(raw.RemoteAddr().String()), func() { raw.Close() }); slot != nil {
			slot.SetIdle(true)
			return &conn{Conn: raw, slot: slot}, nil
		}
		raw.Close()
	}
}

// A conn is busy while a handler works for it, but not while that waits for the client to read.
type conn struct {
	net.Conn
	slot      *fair.Slot
	answering atomic.Bool
}

func (c *conn) Write(p []byte) (int, error) {
	if c.answering.Load() {
		c.slot.SetIdle(true)
		defer c.slot.SetIdle(false)
	}
	return c.Conn.Write(p)
}

// CloseWrite lets net/http deliver a refusal before the unread request resets the connection.
func (c *conn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}

func (c *conn) Close() error {
	c.slot.Release()
	return c.Conn.Close()
}
