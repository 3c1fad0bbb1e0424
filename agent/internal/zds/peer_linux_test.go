package zds_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
	"github.com/ambit-mesh/ambit/agent/internal/zds"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	zdspb "github.com/ambit-mesh/ambit/proto/istio/workload/zds"
)

const longTimeout = 30 * time.Second

var quiet = slog.New(slog.DiscardHandler)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type fixture struct {
	*zds.Server
	t    *testing.T
	path string
	// netns has two namespaces, which messages call 0 and 1.
	netns []*sandbox.Netns
}

func newFixture(t *testing.T, timeout time.Duration) *fixture {
	f := &fixture{t: t, path: filepath.Join(t.TempDir(), "z")}
	for range 2 {
		ns, err := sandbox.Open(nodetest.NewNetns(t).Path)
		must(t, err)
		t.Cleanup(func() { ns.Close() })
		f.netns = append(f.netns, ns)
	}
	var err error
	f.Server, err = zds.Listen(f.path, timeout, quiet)
	must(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

func pod(uid string) zds.Pod {
	return zds.Pod{UID: uid, Name: "name-" + uid, Namespace: "shop", ServiceAccount: "web"}
}

func (f *fixture) set(uid string, netns int) { must(f.t, f.Set(pod(uid), f.netns[netns])) }

func (f *fixture) wait(uid string) error {
	ctx, cancel := context.WithTimeout(f.t.Context(), longTimeout)
	defer cancel()
	f.Wait(ctx, uid)
	if s := f.Status(uid); s.Acked == 0 || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), s.Err)
	}
	return nil
}

// await relies on Changed alone to look again.
func (f *fixture) await(what string, holds func() bool) {
	f.t.Helper()
	for deadline := time.After(longTimeout); ; {
		changed := f.Changed()
		if holds() {
			return
		}
		select {
		case <-changed:
		case <-deadline:
			f.t.Fatalf("never happened: %s", what)
		}
	}
}

// A peer is a scripted stand-in for ztunnel. It fails the test on any message
// that would make ztunnel disconnect or exit.
type peer struct {
	*net.UnixConn
	f        *fixture
	snapshot bool
}

func (f *fixture) dial() *peer {
	conn, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: f.path})
	must(f.t, err)
	f.t.Cleanup(func() { conn.Close() })
	must(f.t, conn.SetDeadline(time.Now().Add(longTimeout)))
	return &peer{UnixConn: conn, f: f}
}

func (f *fixture) connect() *peer {
	p := f.dial()
	p.send(&zdspb.ZdsHello{Version: zdspb.Version_V1})
	return p
}

func (p *peer) send(m proto.Message) {
	packet, err := proto.Marshal(m)
	must(p.f.t, err)
	_, err = p.Write(packet)
	must(p.f.t, err)
}

func (p *peer) ack(text string) {
	p.send(&zdspb.WorkloadResponse{Payload: &zdspb.WorkloadResponse_Ack{Ack: &zdspb.Ack{Error: text}}})
}

// read describes the next request, and leaves it unanswered.
func (p *peer) read() string {
	t := p.f.t
	t.Helper()
	buf, oob := make([]byte, 1024), make([]byte, unix.CmsgSpace(4))
	n, oobn, flags, _, err := p.ReadMsgUnix(buf, oob)
	must(t, err)
	var r zdspb.WorkloadRequest
	must(t, proto.Unmarshal(buf[:n], &r))
	if flags&(unix.MSG_TRUNC|unix.MSG_CTRUNC) != 0 || (oobn > 0) != (r.GetAdd() != nil) ||
		p.snapshot && (r.GetKeep() != nil || r.GetSnapshotSent() != nil) {
		t.Fatalf("a request breaks the protocol: %v, with flags %#x and %d control bytes", &r, flags, oobn)
	}
	switch {
	case r.GetKeep() != nil:
		return "keep " + r.GetKeep().GetUid()
	case r.GetDel() != nil:
		return "del " + r.GetDel().GetUid()
	case r.GetSnapshotSent() != nil:
		p.snapshot = true
		return "snapshot"
	}
	uid, info := r.GetAdd().GetUid(), r.GetAdd().GetWorkloadInfo()
	if got := (zds.Pod{UID: uid, Name: info.GetName(), Namespace: info.GetNamespace(), ServiceAccount: info.GetServiceAccount()}); got != pod(uid) {
		t.Errorf("got %+v, want %+v", got, pod(uid))
	}
	messages, err := unix.ParseSocketControlMessage(oob[:oobn])
	must(t, err)
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) != 1 {
		t.Fatalf("descriptors %v: %v", fds, err)
	}
	defer unix.Close(fds[0])
	link, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", fds[0]))
	must(t, err)
	return fmt.Sprintf("add %s %d", uid, slices.IndexFunc(p.f.netns, func(ns *sandbox.Netns) bool { return ns.ID().String() == link }))
}

func (p *peer) receive(want string) {
	p.f.t.Helper()
	if got := p.read(); got != want {
		p.f.t.Fatalf("got %q, want %q", got, want)
	}
}

// expect acknowledges these requests, in order.
func (p *peer) expect(requests ...string) {
	p.f.t.Helper()
	for _, want := range requests {
		p.receive(want)
		p.ack("")
	}
}

func (p *peer) expectClosed() {
	p.f.t.Helper()
	if n, err := p.Read(make([]byte, 1024)); !errors.Is(err, io.EOF) && !errors.Is(err, unix.ECONNRESET) {
		p.f.t.Fatalf("read %d bytes and %v, want the connection closed", n, err)
	}
}
