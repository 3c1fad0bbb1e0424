package nodetest

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	zdspb "github.com/ambit-mesh/ambit/proto/istio/workload/zds"
)

// A Peer is a scripted ZDS client. Its proxy for a pod is listeners on ports 15001,
// 15006 and 15008 that answer under the name "proxy". It redials until it is
// closed, keeps its proxies meanwhile, and fails the test on a breach of protocol.
type Peer struct {
	t    testing.TB
	done chan struct{}

	mu     sync.Mutex
	script Script
	conn   *net.UnixConn
	closed bool
	// proxies and log go by pod name.
	proxies map[string]*peerProxy
	log     []string
}

// A Script says how a Peer treats pods. Its functions may be nil.
type Script struct {
	// Silent acknowledges pods without listening, so that Pod.Serve can.
	Silent bool
	// Refuse returns the error with which to answer the add of a pod, or "".
	Refuse func(name string) string
	// OnDelete is called before a proxy stops.
	OnDelete func(name string)
}

type peerProxy struct {
	uid       string
	inode     uint64
	listeners []net.Listener
}

func (p *peerProxy) stop() {
	for _, l := range p.listeners {
		l.Close()
	}
}

// NewPeer connects to the socket as soon as it can.
func NewPeer(t testing.TB, socket string, script Script) *Peer {
	p := &Peer{t: t, script: script, done: make(chan struct{}), proxies: map[string]*peerProxy{}}
	t.Cleanup(p.Close)
	go func() {
		defer close(p.done)
		for ; ; time.Sleep(20 * time.Millisecond) {
			conn, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: socket})
			p.mu.Lock()
			p.conn = conn
			closed := p.closed
			p.mu.Unlock()
			if err == nil {
				if !closed {
					p.converse(conn)
				}
				conn.Close()
			}
			if closed {
				return
			}
		}
	}()
	return p
}

// Close ends the connection and every proxy.
func (p *Peer) Close() {
	p.mu.Lock()
	if p.closed = true; p.conn != nil {
		p.conn.Close()
	}
	p.mu.Unlock()
	<-p.done
	p.mu.Lock()
	defer p.mu.Unlock()
	for name := range p.proxies {
		p.proxies[name].stop()
		delete(p.proxies, name)
	}
}

// Pods names those that have a proxy, in order.
func (p *Peer) Pods() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Keys(p.proxies))
}

// Log has the requests so far, as "add NAME", "keep UID", "del NAME" and "snapshot".
func (p *Peer) Log() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.log)
}

// Lose closes a pod's listeners. Unless told to forget the pod too, the peer goes
// on listing its proxy.
func (p *Peer) Lose(name string, forget bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.proxies[name].stop(); forget {
		delete(p.proxies, name)
	}
}

func (p *Peer) converse(conn *net.UnixConn) {
	send := func(m proto.Message) bool {
		packet, _ := proto.Marshal(m)
		_, err := conn.Write(packet)
		return err == nil
	}
	// named is nil once the snapshot is over.
	named := map[string]bool{}
	for ok := send(&zdspb.ZdsHello{Version: zdspb.Version_V1}); ok; {
		buf, oob := make([]byte, 1024), make([]byte, unix.CmsgSpace(4))
		n, oobn, _, _, err := conn.ReadMsgUnix(buf, oob)
		if err != nil || n == 0 {
			return
		}
		var r zdspb.WorkloadRequest
		if err := proto.Unmarshal(buf[:n], &r); err != nil || (oobn > 0) != (r.GetAdd() != nil) ||
			named == nil && (r.GetKeep() != nil || r.GetSnapshotSent() != nil) {
			p.t.Errorf("a request breaks the protocol: %v, %v", &r, err)
			return
		}
		p.mu.Lock()
		refusal := p.handle(&r, oob[:oobn], named)
		p.mu.Unlock()
		if r.GetSnapshotSent() != nil {
			named = nil
		}
		ok = send(&zdspb.WorkloadResponse{Payload: &zdspb.WorkloadResponse_Ack{Ack: &zdspb.Ack{Error: refusal}}})
	}
}

func (p *Peer) handle(r *zdspb.WorkloadRequest, oob []byte, named map[string]bool) (refusal string) {
	switch {
	case r.GetAdd() != nil:
		name := r.GetAdd().GetWorkloadInfo().GetName()
		p.log = append(p.log, "add "+name)
		if named != nil {
			named[r.GetAdd().GetUid()] = true
		}
		if err := p.add(name, r.GetAdd().GetUid(), oob); err != nil {
			return err.Error()
		}
	case r.GetKeep() != nil:
		p.log = append(p.log, "keep "+r.GetKeep().GetUid())
		named[r.GetKeep().GetUid()] = true
	case r.GetDel() != nil:
		delete(named, r.GetDel().GetUid())
		p.stop(func(uid string) bool { return named == nil && uid == r.GetDel().GetUid() })
	default:
		p.stop(func(uid string) bool { return !named[uid] })
		p.log = append(p.log, "snapshot")
	}
	return ""
}

func (p *Peer) stop(which func(uid string) bool) {
	for name, proxy := range p.proxies {
		if which(proxy.uid) {
			if p.script.OnDelete != nil {
				p.script.OnDelete(name)
			}
			p.log = append(p.log, "del "+name)
			proxy.stop()
			delete(p.proxies, name)
		}
	}
}

func (p *Peer) add(name, uid string, oob []byte) error {
	messages, err := unix.ParseSocketControlMessage(oob)
	if err != nil {
		return err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return err
	}
	ns := &Netns{file: os.NewFile(uintptr(fds[0]), name)}
	defer ns.file.Close()
	if p.script.Refuse != nil {
		if text := p.script.Refuse(name); text != "" {
			return errors.New(text)
		}
	}
	proxy := &peerProxy{uid: uid, inode: ns.Inode(p.t)}
	if old := p.proxies[name]; old != nil && old.uid == uid && old.inode == proxy.inode {
		return nil
	} else if old != nil {
		old.stop()
	}
	if !p.script.Silent {
		for _, port := range []uint16{15001, 15006, 15008} {
			listeners, err := ns.listen(fmt.Sprintf("proxy:%d", port), Socket{Mark: ztunnel.Mark, Transparent: true}, port)
			if proxy.listeners = append(proxy.listeners, listeners...); err != nil {
				proxy.stop()
				return err
			}
		}
	}
	p.proxies[name] = proxy
	return nil
}
