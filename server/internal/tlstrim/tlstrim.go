// Package tlstrim frees the read buffers of a TLS connection that has gone quiet.
//
// crypto/tls keeps them for life at their largest: 4 KiB after a handshake, and up to 40 KiB after
// one large request. Nearly all that a stream reads afterwards is ACKs. No API shrinks them, so this
// package reaches them by reflection. If a release of Go changes them it does nothing, and its test fails.
package tlstrim

import (
	"bytes"
	"crypto/tls"
	"net"
	"reflect"
)

const (
	// A record of at most smallRecord bytes shows that no large request is under way.
	smallRecord = 512
	// maxKept is what crypto/tls needs for such records, so that they cause no allocation.
	maxKept = 1536
)

type conn struct {
	net.Conn
	// records has what was read from the socket, and plaintext the rest of the current record, which
	// it shares with records.
	records   *bytes.Buffer
	plaintext *bytes.Reader
}

// Wrap takes a connection that has finished its handshake, and that one goroutine at a time will
// read. It returns any other than a *tls.Conn as it is.
func Wrap(c net.Conn) net.Conn {
	secured, ok := c.(*tls.Conn)
	if !ok {
		return c
	}
	if handshake := field[bytes.Buffer](secured, "hand"); handshake != nil && handshake.Len() == 0 {
		*handshake = bytes.Buffer{}
	}
	records, plaintext := field[bytes.Buffer](secured, "rawInput"), field[bytes.Reader](secured, "input")
	if records == nil || plaintext == nil {
		return c
	}
	return &conn{c, records, plaintext}
}

// field returns nil unless the connection has a field of that name and type.
func field[T bytes.Buffer | bytes.Reader](c *tls.Conn, name string) *T {
	f := reflect.ValueOf(c).Elem().FieldByName(name)
	if !f.IsValid() || f.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return (*T)(f.Addr().UnsafePointer())
}

// Read needs no lock, since after the handshake only tls.Conn.Read uses the buffers.
func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.records.Cap() > maxKept && c.records.Len() == 0 && c.plaintext.Len() == 0 && c.plaintext.Size() <= smallRecord {
		*c.records = bytes.Buffer{}
		c.plaintext.Reset(nil)
	}
	return n, err
}
