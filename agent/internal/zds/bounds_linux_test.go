package zds_test

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/agent/internal/zds"
	zdspb "github.com/ambit-mesh/ambit/proto/istio/workload/zds"
)

func TestSilentConnectionsMakeRoomForZtunnel(t *testing.T) {
	f := newFixture(t, 2*longTimeout)
	f.Complete()
	old := f.connect()
	old.expect("snapshot")
	var silent []*peer
	for range 100 {
		silent = append(silent, f.dial())
	}
	next := f.connect()
	next.expect("snapshot")
	f.set("a", 0)
	old.expect("add a 0")
	next.expect("add a 0")
	for _, p := range silent[:100+2-64] {
		p.expectClosed()
	}
}

func TestPeerThatBreaksDoesNotHoldBackAPodThatIsServed(t *testing.T) {
	f := newFixture(t, longTimeout)
	f.set("a", 0)
	f.Complete()
	f.connect().expect("add a 0", "snapshot")
	broken := f.connect()
	broken.receive("add a 0")
	broken.Close()
	f.await("the end", func() bool { return f.Ztunnels() == 1 })
	f.connect().expect("add a 0", "snapshot")
}

func TestPassedDescriptorsAreNotKept(t *testing.T) {
	f := newFixture(t, longTimeout)
	f.Complete()
	r, w, err := os.Pipe()
	must(t, err)
	defer r.Close()
	hello, err := proto.Marshal(&zdspb.ZdsHello{Version: zdspb.Version_V1})
	must(t, err)
	p := f.dial()
	_, _, err = p.WriteMsgUnix(hello, unix.UnixRights(int(w.Fd())), nil)
	must(t, errors.Join(err, w.Close(), r.SetDeadline(time.Now().Add(longTimeout))))
	p.expect("snapshot")
	if _, err := r.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("reading the pipe gave %v, so its other end is still open", err)
	}
}

// FuzzPeer sends any hello, and any answer to a request. The server goes on only after an ACK with no error.
func FuzzPeer(f *testing.F) {
	if os.Geteuid() != 0 {
		f.Skip("only root may connect")
	}
	for _, answer := range []string{"\x0a\x00", "\x0a\x04\x0a\x02no", "\x0a\x03\x0a\x01\xff", "\x0a\x7f", "\x12\x00", "\x0b\x0b\x0c"} {
		f.Add([]byte("\x08\x01"), []byte(answer))
	}
	f.Add([]byte("\x08\xff\xff\xff\xff\x0f"), []byte("\x0a\x00"))
	f.Add([]byte("\xff"), []byte("\x0a\x00"))
	path := filepath.Join(f.TempDir(), "z")
	f.Fuzz(func(t *testing.T, hello, answer []byte) {
		if len(hello) == 0 || len(answer) == 0 || len(hello)+len(answer) > 16<<10 {
			t.Skip()
		}
		s, err := zds.Listen(path, longTimeout, slog.New(slog.NewTextHandler(io.Discard, nil)))
		must(t, err)
		defer s.Close()
		must(t, s.Set(pod("a"), nil))
		s.Complete()
		conn, err := net.Dial("unixpacket", path)
		must(t, err)
		defer conn.Close()
		must(t, conn.SetDeadline(time.Now().Add(2*longTimeout)))
		goesOn := func(packet []byte) bool {
			_, err := conn.Write(packet)
			must(t, err)
			_, err = conn.Read(make([]byte, 1024))
			return err == nil
		}
		valid := proto.Unmarshal(hello, &zdspb.ZdsHello{}) == nil
		if got := goesOn(hello); got != valid {
			t.Fatalf("after the hello %q, the server goes on: %v", hello, got)
		}
		var response zdspb.WorkloadResponse
		acked := proto.Unmarshal(answer, &response) == nil && response.GetAck() != nil && response.GetAck().GetError() == ""
		if valid && goesOn(answer) != acked {
			t.Fatalf("after the answer %q, the server goes on: %v", answer, !acked)
		}
	})
}
