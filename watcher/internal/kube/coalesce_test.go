package kube

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// dribble always has size bytes to read.
type dribble struct {
	net.Conn
	size int
}

func (d dribble) Read([]byte) (int, error) { return d.size, nil }

func TestOnlyFrequentSmallReadsArePaced(t *testing.T) {
	const reads = 1000
	for name, c := range map[string]struct {
		size      int
		gap, want time.Duration
	}{
		"small and frequent": {size: 100, want: (reads - readBurst - 1) * readGap},
		"small and rare":     {size: 100, gap: readGap + time.Millisecond},
		"bulk":               {size: bulkRead},
	} {
		synctest.Test(t, func(t *testing.T) {
			conn, _ := coalescing(func(context.Context, string, string) (net.Conn, error) { return dribble{size: c.size}, nil })(t.Context(), "", "")
			start, buffer := time.Now(), make([]byte, 2*bulkRead)
			for range reads {
				time.Sleep(c.gap)
				_, _ = conn.Read(buffer)
			}
			if got := (time.Since(start) - reads*c.gap).Round(time.Millisecond); got != c.want {
				t.Errorf("%s: the reads waited %v, want %v", name, got, c.want)
			}
		})
	}
}

func TestAPacedSocketStillDeliversSingleBytes(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		if peer, err := listener.Accept(); err == nil {
			defer peer.Close()
			_, _ = io.Copy(peer, peer)
		}
	}()
	conn, err := coalescing(nil)(t.Context(), "tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	for i := range byte(2 * readBurst) {
		_, _ = conn.Write([]byte{i})
		echo := make([]byte, 2)
		if n, err := conn.Read(echo); err != nil || n != 1 || echo[0] != i {
			t.Fatalf("sent %d, and got %v and %v", i, echo[:n], err)
		}
	}
}
