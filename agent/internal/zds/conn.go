package zds

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
	"github.com/ambit-mesh/ambit/internal/base/fair"
	zdspb "github.com/ambit-mesh/ambit/proto/istio/workload/zds"
)

// maxResponse is generous, because ztunnel does not shorten its error texts.
const maxResponse = 16 << 10

// A conn is the connection of one ztunnel.
type conn struct {
	server *Server
	socket *net.UnixConn
	slot   *fair.Slot
	// packets is closed when reading has failed with readErr.
	packets chan []byte
	readErr error

	// The server's lock guards the rest.
	sent                   map[string]record
	gotHello, snapshotSent bool
	// busy says that a request awaits its answer.
	busy bool
}

func (c *conn) run() {
	s := c.server
	go c.read()
	err := c.serve()

	s.mu.Lock()
	delete(s.conns, c)
	closed := s.closed
	if c.gotHello {
		s.broadcast()
	}
	s.mu.Unlock()
	c.socket.Close()
	c.slot.Release()
	for range c.packets {
		continue // Draining waits for the reader to end.
	}
	if !closed && !errors.Is(err, net.ErrClosed) { // one that was replaced had said nothing
		s.log.Warn("ztunnel disconnected", "reason", err)
	}
}

// read never pauses, so a connection that breaks while idle is noticed at once.
// It asks for no control messages, and so the kernel closes any descriptor sent.
func (c *conn) read() {
	defer close(c.packets)
	buf := make([]byte, maxResponse)
	for {
		n, err := c.socket.Read(buf)
		if err != nil {
			c.readErr = err
			return
		}
		c.packets <- slices.Clone(buf[:n])
	}
}

func (c *conn) greet() error {
	s := c.server
	var hello zdspb.ZdsHello
	if err := c.receive(&hello); err != nil {
		return fmt.Errorf("await ztunnel's hello: %w", err)
	}
	s.mu.Lock()
	if c.gotHello = s.ztunnels() < maxZtunnels; !c.gotHello {
		s.mu.Unlock()
		time.Sleep(refusalPause)
		return fmt.Errorf("%d ztunnels are connected already", maxZtunnels)
	}
	c.slot.SetIdle(false)
	s.broadcast()
	s.mu.Unlock()
	s.log.Info("ztunnel connected", "version", hello.GetVersion().String())
	return nil
}

func (c *conn) serve() error {
	s := c.server
	if err := c.greet(); err != nil {
		return err
	}
	for {
		var netns *sandbox.Netns
		var err error
		s.mu.Lock()
		if s.closed {
			s.mu.Unlock()
			return ErrClosed
		}
		st, due := c.next(time.Now())
		if st != nil && st.pod != nil {
			// The pod may be deleted while its request is on the way.
			netns, err = st.pod.netns.Dup()
		}
		c.busy = st != nil
		changed := s.changed
		s.mu.Unlock()
		switch {
		case err != nil:
		case st == nil:
			err = c.idle(changed, due)
		default:
			err = c.perform(st, netns)
		}
		if err != nil {
			return err
		}
	}
}

func (c *conn) idle(changed <-chan struct{}, due time.Time) error {
	var retry <-chan time.Time
	if !due.IsZero() {
		retry = time.After(time.Until(due))
	}
	select {
	case <-changed:
	case <-retry:
	case _, ok := <-c.packets:
		if !ok {
			return c.readErr
		}
		return errors.New("it sent a message that answers no request")
	}
	return nil
}

// perform carries out one step, and closes netns.
func (c *conn) perform(st *step, netns *sandbox.Netns) error {
	if err := c.send(st.request, netns); err != nil {
		return err
	}
	var response zdspb.WorkloadResponse
	err := c.receive(&response)
	if err == nil && response.GetAck() == nil {
		err = errors.New("the answer is not an ACK")
	}
	refusal := response.GetAck().GetError()
	if st.pod != nil && refusal != "" {
		c.server.log.Warn("ztunnel refused a pod", "namespace", st.pod.Namespace, "pod", st.pod.Name, "error", refusal)
	}
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	defer c.server.broadcast()
	c.busy = false
	return c.finish(st, refusal, err)
}

func (c *conn) send(request *zdspb.WorkloadRequest, netns *sandbox.Netns) error {
	if netns != nil {
		defer netns.Close()
	}
	packet, err := proto.Marshal(request)
	if err != nil {
		return err
	}
	if err := c.socket.SetWriteDeadline(time.Now().Add(c.server.timeout)); err != nil {
		return err
	}
	if netns == nil {
		_, err := c.socket.Write(packet)
		return err
	}
	return netns.Control(func(fd int) error {
		_, _, err := c.socket.WriteMsgUnix(packet, rights(fd), nil)
		return err
	})
}

// receive's timeout must end the connection. ACKs carry no IDs, so a late one
// would be credited to the next request.
func (c *conn) receive(m proto.Message) error {
	select {
	case packet, ok := <-c.packets:
		if !ok {
			return c.readErr
		}
		return proto.Unmarshal(packet, m)
	case <-time.After(c.server.timeout):
		return fmt.Errorf("no answer in %v", c.server.timeout)
	}
}
