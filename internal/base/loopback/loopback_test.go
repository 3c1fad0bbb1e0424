package loopback

import (
	"context"
	"net"
	"net/http"
	"testing"
)

// The addresses here are only data: nothing is dialled.
func TestRequestNeedsBothEndsAndTheHostOnLoopback(t *testing.T) {
	for _, c := range []struct {
		own, peer, host string
		want            bool
	}{
		{"127.0.0.1", "127.0.0.1:1", "127.0.0.1:80", true},
		{"::1", "[::1]:1", "[::1]", true},
		{"127.0.0.1", "[::ffff:127.0.0.1]:1", "LocalHost:80", true},
		{"192.0.2.1", "127.0.0.1:1", "localhost", false},
		{"127.0.0.1", "192.0.2.1:1", "localhost", false},
		{"127.0.0.1", "127.0.0.1:1", "localhost.example:80", false},
		{"127.0.0.1", "127.0.0.1:1", "", false},
	} {
		ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP(c.own)})
		if got := Request((&http.Request{RemoteAddr: c.peer, Host: c.host}).WithContext(ctx)); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
