package zds_test

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/ambit-mesh/ambit/agent/internal/zds"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	zdspb "github.com/ambit-mesh/ambit/proto/istio/workload/zds"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestSnapshotWaitsForCompleteKnowledge(t *testing.T) {
	f := newFixture(t, longTimeout)
	p := f.connect()
	f.set("a", 0)
	p.expect("add a 0")
	must(t, f.wait("a"))
	must(t, f.Set(pod("kept"), nil))
	p.expect("keep kept")
	f.set("b", 1)
	p.expect("add b 1")
	if connected := f.Ztunnels(); connected != 1 {
		t.Errorf("Ztunnels = %d", connected)
	}
	f.Complete()
	p.expect("snapshot")

	// None of these has anything to say.
	f.Complete()
	f.set("a", 0)
	must(t, f.Set(pod("late"), nil))
	must(t, f.Set(pod("b"), nil))
	f.Delete("unknown")
	if err := f.wait("late"); !errors.Is(err, zds.ErrNoNetns) {
		t.Errorf("Wait = %v", err)
	}
	f.Delete("kept")
	p.expect("del kept")
	f.set("late", 1)
	p.expect("add late 1")
}

func TestChangesToAPod(t *testing.T) {
	f := newFixture(t, longTimeout)
	f.set("a", 0)
	p := f.connect()
	p.expect("add a 0")
	must(t, f.wait("a"))
	f.set("a", 1)
	p.receive("add a 1")
	if s := f.Status("a"); s.Acked != 0 || !errors.Is(s.Err, zds.ErrNoAnswer) {
		t.Errorf("the old namespace's ACK counts: %+v", s)
	}
	p.ack("")
	must(t, f.wait("a"))
	f.Resend("a")
	p.receive("add a 1")
	must(t, f.wait("a"))
	p.ack("")
	f.Restart("a")
	f.Complete()
	p.expect("snapshot", "del a", "add a 1")
	must(t, f.wait("a"))

	f.set("b", 0)
	p.receive("add b 0")
	f.Delete("b")
	p.ack("")
	p.expect("del b")
	if err := f.wait("b"); !errors.Is(err, zds.ErrUnknownPod) {
		t.Errorf("Wait = %v", err)
	}
}

func TestUpgradeServesBothAndNeitherDelaysTheOther(t *testing.T) {
	f := newFixture(t, longTimeout)
	f.Complete()
	older, newer := f.connect(), f.connect()
	older.expect("snapshot")
	newer.expect("snapshot")
	f.set("a", 0)
	older.receive("add a 0")
	newer.expect("add a 0")
	must(t, f.wait("a"))
	older.ack("")
	f.await("both ACKs", func() bool { return f.Status("a") == zds.Status{Acked: 2} })
	f.Delete("a")
	older.expect("del a")
	newer.expect("del a")
}

func TestNewPeerGetsOnlyLivePodsAndHandlesAreReleased(t *testing.T) {
	f := newFixture(t, longTimeout)
	handles := func() (n int) {
		fds, _ := filepath.Glob("/proc/self/fd/*")
		for _, fd := range fds {
			if link, _ := os.Readlink(fd); strings.HasPrefix(link, "net:") {
				n++
			}
		}
		return n
	}
	before := handles()
	f.set("a", 1)
	f.set("a", 0)
	f.set("b", 1)
	f.Complete()
	p := f.connect()
	p.expect("add a 0", "add b 1", "snapshot")
	p.Close()
	f.await("the idle connection's end", func() bool { return errors.Is(f.Status("a").Err, zds.ErrNoZtunnel) })
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	f.Wait(ctx, "a") // with no ztunnel, only ctx ends it
	f.Delete("a")
	p = f.connect()
	p.expect("add b 1", "snapshot")
	if got := handles() - before; got != 1 {
		t.Errorf("%d handles for one pod", got)
	}
	must(t, f.Close())
	p.expectClosed()
	if got := handles() - before; got != 0 || !errors.Is(f.Set(pod("c"), f.netns[0]), zds.ErrClosed) {
		t.Errorf("after Close: %d handles, or Set succeeded", got)
	}
}

func TestRefusedPodHoldsUpNothingAndIsRetried(t *testing.T) {
	f := newFixture(t, longTimeout)
	f.set("bad", 0)
	f.set("good", 1)
	f.Complete()
	p := f.connect()
	p.receive("add bad 0")
	start := time.Now()
	p.ack("address in use" + strings.Repeat(".", 2000))
	p.expect("add good 1", "snapshot")
	if err := f.wait("bad"); err == nil || !strings.Contains(err.Error(), "address in use") {
		t.Errorf("Wait = %v", err)
	}
	p.receive("add bad 0")
	p.ack("again")
	p.expect("add bad 0")
	if waited := time.Since(start); waited < 300*time.Millisecond {
		t.Errorf("two retries in %v", waited)
	}
	f.await("the ACK", func() bool { return f.Status("bad") == zds.Status{Acked: 1} })
}

func TestPodThatBreaksConnectionsGoesLast(t *testing.T) {
	f := newFixture(t, longTimeout)
	f.set("bad", 0)
	f.set("good", 1)
	f.Complete()
	p := f.connect()
	p.receive("add bad 0")
	p.Close()
	f.await("the end", func() bool { return f.Ztunnels() == 0 })
	f.connect().expect("keep bad", "add good 1", "snapshot", "add bad 0")
	must(t, f.wait("bad"))
}

func TestSilenceEndsTheConnection(t *testing.T) {
	f := newFixture(t, time.Second)
	f.set("a", 0)
	f.set("b", 0)
	mute, slow := f.dial(), f.connect()
	slow.receive("add a 0")
	slow.expectClosed()
	mute.expectClosed()
}

func TestBadAnswersEndTheConnection(t *testing.T) {
	f := newFixture(t, 2*longTimeout)
	f.Complete()
	for _, answer := range []func(*peer){
		func(p *peer) { p.send(&zdspb.ZdsHello{Version: 1}) },
		func(p *peer) { _, _ = p.Write([]byte{0xff, 0xff}) },
		func(p *peer) { p.ack(strings.Repeat("x", 20000)) },
		func(p *peer) { p.ack("snapshot refused") },
		func(p *peer) { p.ack(""); p.ack("") },
	} {
		p := f.connect()
		p.receive("snapshot")
		answer(p)
		p.expectClosed()
	}
}

func TestUnsendablePodsAreRefused(t *testing.T) {
	f := newFixture(t, longTimeout)
	f.netns[1].Close()
	for want, err := range map[string]error{
		"no UID": f.Set(pod(""), f.netns[0]),
		"1024":   f.Set(pod(strings.Repeat("x", 500)), f.netns[0]),
		"UTF-8":  f.Set(pod("\xff"), nil),
		"closed": f.Set(pod("a"), f.netns[1]),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Set = %v, want an error with %q", err, want)
		}
	}
	f.Complete()
	f.connect().expect("snapshot")
}

func TestConnectionsAreBounded(t *testing.T) {
	f := newFixture(t, 2*longTimeout)
	f.Complete()
	for range 8 {
		f.connect().expect("snapshot")
	}
	f.connect().expectClosed()
}

func TestOnlyRootGetsIn(t *testing.T) {
	f := newFixture(t, 2*longTimeout)
	if info, err := os.Stat(f.path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v: %v", info, err)
	}
	// The thread becomes another user but keeps root's access to files, so that
	// only the peer check stands in its way.
	p := &peer{f: f}
	must(t, nodetest.NewNetns(t).Do(func() (err error) {
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, 0, 1000, 0); errno != 0 {
			return errno
		}
		if err := unix.Setfsuid(0); err != nil {
			return err
		}
		p.UnixConn, err = net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: f.path})
		return err
	}))
	defer p.Close()
	must(t, p.SetDeadline(time.Now().Add(longTimeout)))
	p.expectClosed()
}

func TestPathTooLongForASocket(t *testing.T) {
	if _, err := zds.Listen(filepath.Join(t.TempDir(), strings.Repeat("x", 108)), longTimeout, quiet); err == nil || !strings.Contains(err.Error(), "a socket's can have 107") {
		t.Errorf("Listen = %v", err)
	}
}

func TestSuccessorKeepsTheSocket(t *testing.T) {
	f := newFixture(t, longTimeout)
	successor, err := zds.Listen(f.path, longTimeout, quiet)
	must(t, err)
	defer successor.Close()
	successor.Complete()
	must(t, f.Close())
	f.connect().expect("snapshot")
	must(t, successor.Close())

	must(t, os.WriteFile(f.path, nil, 0o600))
	if _, err := zds.Listen(f.path, longTimeout, quiet); err == nil {
		t.Error("a plain file was replaced")
	}
}
