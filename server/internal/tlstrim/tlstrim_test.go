package tlstrim

import (
	"bytes"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"testing"

	"k8s.io/client-go/util/cert"
)

// pair returns the two ends of a TLS connection on loopback.
func pair(t *testing.T) (client, server *tls.Conn) {
	check := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	crt, key, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	check(err)
	own, err := tls.X509KeyPair(crt, key)
	check(err)
	roots, err := cert.NewPoolFromBytes(crt)
	check(err)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	defer l.Close()
	near, err := net.Dial("tcp", l.Addr().String())
	check(err)
	far, err := l.Accept()
	check(err)
	t.Cleanup(func() { near.Close(); far.Close() })
	client = tls.Client(near, &tls.Config{RootCAs: roots, ServerName: "localhost", DynamicRecordSizingDisabled: true})
	server = tls.Server(far, &tls.Config{Certificates: []tls.Certificate{own}})
	done := make(chan error, 1)
	go func() { done <- client.Handshake() }()
	check(server.Handshake())
	check(<-done)
	return client, server
}

func TestBuffersAreFreedAndNoByteIsLost(t *testing.T) {
	client, server := pair(t)
	c, ok := Wrap(server).(*conn)
	if handshake := field[bytes.Buffer](server, "hand"); !ok || handshake == nil || handshake.Cap() > 0 {
		t.Fatal("crypto/tls keeps its buffers otherwise than this package expects")
	}
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	transfer := func(sizes ...int) {
		var writes [][]byte
		for _, size := range sizes {
			writes = append(writes, make([]byte, size))
			_, _ = source.Read(writes[len(writes)-1]) // it never fails
		}
		go func() {
			for _, w := range writes {
				_, _ = client.Write(w) // if it fails, so does the read
			}
		}()
		want := bytes.Join(writes, nil)
		got := make([]byte, len(want))
		for rest := got; len(rest) > 0; {
			n, err := io.ReadFull(c, rest[:min(len(rest), 1+random.IntN(300))])
			if rest = rest[n:]; err != nil {
				t.Fatal(err)
			}
		}
		if !bytes.Equal(got, want) {
			t.Fatalf("writes of %v bytes were misread", sizes)
		}
	}
	for range 100 {
		transfer(1+random.IntN(600), 1+random.IntN(40_000), 1+random.IntN(600), 16<<10)
		if c.records.Cap() <= maxKept {
			t.Fatal("the buffer was freed in what may be a large request")
		}
		transfer(130)
		if transfer(130); c.records.Cap() > maxKept || c.records.Cap() == 0 {
			t.Fatalf("ACKs leave a buffer of %d bytes", c.records.Cap())
		}
	}
}
