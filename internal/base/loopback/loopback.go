// Package loopback recognizes callers on this machine.
package loopback

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// Host reports whether HOST or HOST:PORT is localhost or a loopback IP address.
func Host(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	ip, _ := netip.ParseAddr(host) // the zero address is not loopback
	return ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// Request reports whether a request came over loopback and was addressed to it.
// Checking the Host header stops DNS rebinding.
func Request(req *http.Request) bool {
	own, _ := req.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return own != nil && own.IP.IsLoopback() && Host(req.RemoteAddr) && Host(req.Host)
}
