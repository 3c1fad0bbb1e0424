package main

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/client"
	zdspb "github.com/ambit-mesh/ambit/proto/istio/workload/zds"
)

// proxy subscribes to xDS and takes pods from the agent as ztunnel does, and is ready once it has
// both. It relays each pod's TCP to where it was bound, with no mTLS, policy or DNS.
func proxy() error {
	xds, err := client.New(client.Config{Server: os.Getenv("XDS_ADDRESS"), Node: os.Getenv("NODE_NAME"), ServesNode: true, Ztunnel: true,
		Name: os.Getenv("POD_NAME"), CAFile: "/var/run/secrets/istio/root-cert.pem", TokenFile: "/var/run/secrets/tokens/istio-token"})
	if err != nil {
		return err
	}
	var synced atomic.Bool
	go func() {
		log.Fatal(xds.Run(context.Background(), client.Handler{OnSync: func() { synced.Store(true) }, OnDisconnect: func(err error) { log.Print(err) }}))
	}()
	s := &standIn{pods: map[string]*pod{}}
	go func() {
		for ; ; time.Sleep(100 * time.Millisecond) {
			log.Print(s.follow())
		}
	}()
	return http.ListenAndServe(":15021", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !synced.Load() || !s.listed.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
}

type standIn struct {
	pods   map[string]*pod
	listed atomic.Bool
}

// follow answers the agent until the connection ends.
func (s *standIn) follow() error {
	conn, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: "/var/run/ztunnel/ztunnel.sock"})
	if err != nil {
		return err
	}
	defer conn.Close()
	named := map[string]bool{}
	for reply := proto.Message(&zdspb.ZdsHello{Version: zdspb.Version_V1}); ; {
		packet, _ := proto.Marshal(reply) // it has no required field
		if _, err := conn.Write(packet); err != nil {
			return err
		}
		packet, rights := make([]byte, 1024), make([]byte, unix.CmsgSpace(4))
		n, _, _, _, err := conn.ReadMsgUnix(packet, rights)
		var r zdspb.WorkloadRequest
		if err = errors.Join(err, proto.Unmarshal(packet[:max(n, 0)], &r)); err != nil {
			return err
		}
		ack := &zdspb.Ack{}
		switch {
		case r.GetAdd() != nil:
			named[r.GetAdd().GetUid()] = true
			if err := s.add(r.GetAdd().GetUid(), os.NewFile(uintptr(binary.NativeEndian.Uint32(rights[unix.CmsgLen(0):])), "netns")); err != nil {
				ack.Error = err.Error()
			}
		case r.GetKeep() != nil:
			named[r.GetKeep().GetUid()] = true
		case r.GetDel() != nil:
			s.remove(r.GetDel().GetUid())
		case r.GetSnapshotSent() != nil:
			for uid := range s.pods {
				if !named[uid] {
					s.remove(uid)
				}
			}
			s.listed.Store(true)
		}
		reply = &zdspb.WorkloadResponse{Payload: &zdspb.WorkloadResponse_Ack{Ack: ack}}
	}
}

func (s *standIn) add(uid string, netns *os.File) error {
	info, err := netns.Stat()
	if old := s.pods[uid]; err != nil || old != nil && os.SameFile(old.info, info) {
		return errors.Join(err, netns.Close())
	}
	s.remove(uid)
	p := &pod{netns: netns, info: info}
	s.pods[uid] = p
	if err = p.within(p.listen); err != nil {
		s.remove(uid)
	}
	return err
}

func (s *standIn) remove(uid string) {
	if p := s.pods[uid]; p != nil {
		for _, listener := range p.listeners {
			listener.Close()
		}
		p.netns.Close()
		delete(s.pods, uid)
	}
}

type pod struct {
	netns     *os.File
	info      os.FileInfo
	listeners []net.Listener
}

// within runs f in the pod's network namespace.
func (p *pod) within(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()
	if err := unix.Setns(int(p.netns.Fd()), unix.CLONE_NEWNET); err != nil {
		return err
	}
	err = f()
	if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
		panic(err) // the thread must not be used again
	}
	return err
}

// mark exempts a socket from capture.
func mark(_, _ string, raw syscall.RawConn) (err error) {
	controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, 1337) })
	return errors.Join(controlErr, err)
}

func (p *pod) listen() error {
	for _, addr := range []string{":15001", ":15006", ":15008"} {
		config := net.ListenConfig{Control: mark}
		config.SetMultipathTCP(false)
		listener, err := config.Listen(context.Background(), "tcp4", addr)
		if err != nil {
			return err
		}
		p.listeners = append(p.listeners, listener)
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go func() {
					if err := p.relay(conn.(*net.TCPConn)); err != nil {
						log.Print(err)
					}
				}()
			}
		}()
	}
	return nil
}

func (p *pod) relay(near *net.TCPConn) error {
	defer near.Close()
	raw, err := near.SyscallConn()
	if err != nil {
		return err
	}
	var original *unix.IPv6Mreq // only its size matters: it receives a sockaddr_in
	controlErr := raw.Control(func(fd uintptr) { original, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST) })
	if err := errors.Join(controlErr, err); err != nil {
		return err
	}
	to := netip.AddrPortFrom(netip.AddrFrom4([4]byte(original.Multiaddr[4:8])), binary.BigEndian.Uint16(original.Multiaddr[2:]))
	var far net.Conn
	if err := p.within(func() (err error) {
		far, err = (&net.Dialer{Control: mark, Timeout: 10 * time.Second}).Dial("tcp", to.String())
		return err
	}); err != nil {
		return err
	}
	go func() {
		defer far.Close()
		_, _ = io.Copy(far, near) // either end may close
	}()
	_, err = io.Copy(near, far)
	return err
}
