package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/ambit-mesh/ambit/bench/internal/plan"
	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// ztunnel's delays between attempts.
const (
	resetDelay = 10 * time.Millisecond
	maxDelay   = 15 * time.Second
)

// The service accounts of the clients.
const (
	ProxyAccount = "ztunnel"
	AgentAccount = "ambit-agent"
)

const clusterID = "Kubernetes"

// slowPause is how long a slow client takes over each response.
const slowPause = 250 * time.Millisecond

// A client is one simulated proxy or agent.
type client struct {
	fleet *Fleet
	view  *plan.View
	name  string
	// kind, pod and ip are what it says of itself.
	kind, pod, ip string
	random        *rand.Rand
	socket        *socket
	types         []cache.Type
	slow          bool
	// token is empty without TLS.
	token string

	mu   sync.Mutex
	held holdings
	// unanswered has a bit for each type that has had no response on this stream.
	unanswered uint8
	// log has the changes to held while the fleet is recording.
	log     []receipt
	traffic Traffic
	lastErr error
}

// A receipt is a change to what a client holds.
type receipt struct {
	at         time.Duration // on the fleet's clock
	id         plan.ID
	prev, next variantID
}

func newClient(f *Fleet, view *plan.View, serial int, slow bool) *client {
	c := &client{fleet: f, view: view, slow: slow, types: []cache.Type{cache.Address, cache.Authorization}}
	c.held.sparse = map[plan.ID]variantID{}
	c.random = rand.New(rand.NewPCG(uint64(serial), 0))
	bufferSize := 4 << 10
	kind, account := "ztunnel", ProxyAccount
	switch view.Role {
	case plan.Wildcard:
		c.held.dense = make([]variantID, len(f.catalog.plan.Resources))
		clear(c.held.dense) // to take its page faults before anything is measured
		bufferSize = 64 << 10
	case plan.Agent:
		kind, account, c.types = "agent", AgentAccount, []cache.Type{cache.Enrollment}
	}
	if c.socket = newSocket(bufferSize); f.config.TLS != nil {
		c.token = f.config.Token(account, view.Node, 0)
	}
	c.kind, c.pod = kind, fmt.Sprintf("%s-%d", kind, serial)
	c.ip = netip.AddrFrom4([4]byte{172, 16 + byte(serial>>16), byte(serial >> 8), byte(serial)}).String()
	c.name = fmt.Sprintf("%s on node %q", c.pod, view.Node)
	return c
}

// node returns the client's Node message.
func (c *client) node() []byte {
	metadata, namespace := map[string]*structpb.Value{}, "istio-system"
	if c.fleet.config.ReadOnly {
		// A server holds any namespace that is named to the token's.
		metadata["AMBIT_READ_ONLY"], namespace = structpb.NewStringValue("true"), ""
	}
	for key, value := range map[string]string{
		"NAME": c.pod, "NAMESPACE": namespace, "INSTANCE_IPS": c.ip, "NODE_NAME": strings.ToValidUTF8(c.view.Node, "?"), "CLUSTER_ID": c.fleet.config.ClusterID,
	} {
		metadata[key] = structpb.NewStringValue(value)
	}
	if c.view.Role != plan.Agent {
		metadata["ISTIO_VERSION"] = structpb.NewStringValue(string(c.fleet.release))
	}
	node, _ := proto.Marshal(&core.Node{ // all of its text is UTF-8
		Id:       c.kind + "~" + c.ip + "~" + c.pod + "." + namespace + "~" + namespace + ".svc.cluster.local",
		Metadata: &structpb.Struct{Fields: metadata},
	})
	return node
}

// run keeps a stream open until ctx ends.
func (c *client) run(ctx context.Context) {
	for delay := resetDelay; ; {
		accepted, err := c.attempt(ctx)
		if ctx.Err() != nil {
			return
		}
		// The credentials of a deployed server are the user's, and no retry would make them right.
		refused := c.fleet.config.ReadOnly && (status.Code(err) == codes.PermissionDenied || status.Code(err) == codes.Unauthenticated)
		if _, fatal := errors.AsType[protocolError](err); fatal || refused {
			c.fleet.config.Fail(fmt.Errorf("%s cannot read the server: %w", c.name, err))
			return
		}
		c.mu.Lock()
		c.lastErr, c.traffic.Cause = err, err.Error()
		c.traffic.Retries++
		c.mu.Unlock()
		// After OK ztunnel does not wait at all, which would let a broken server spin the fleet.
		if delay = min(2*delay, maxDelay); c.fleet.config.Eager || errors.Is(err, io.EOF) || accepted && graceful(err) {
			delay = resetDelay
		}
		if !pause.For(ctx, delay) {
			return
		}
	}
}

func graceful(err error) bool {
	s, ok := status.FromError(err)
	switch s.Code() {
	case codes.Unknown, codes.Canceled, codes.DeadlineExceeded:
		return ok
	case codes.Unavailable:
		return strings.Contains(s.Message(), "transport is closing") || strings.Contains(s.Message(), "received prior goaway")
	default:
		return false
	}
}

func (c *client) attempt(ctx context.Context) (accepted bool, err error) {
	c.awaitAnswers()
	conn, err := dial(ctx, c.fleet.config.Addr, c.view.NodeIndex())
	if err != nil {
		return false, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	s := newStream(c.socket.attach(conn, c.fleet.config.TLS))
	if err := s.open(&c.fleet.config, c.token); err != nil {
		return false, err
	}
	c.subscribe(s)
	err = s.run(&parser{catalog: c.fleet.catalog, handle: func(r *response) {
		if c.slow {
			pause.For(ctx, slowPause)
		}
		c.apply(r)
		s.send(appendField(appendField(newMessage(), requestTypeURL, r.typ.URL()), requestNonce, r.nonce), nil)
	}})
	return s.accepted, err
}

func (c *client) awaitAnswers() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.types {
		c.unanswered |= 1 << t
	}
}

// subscribe queues the first requests. Only the client's own goroutine changes
// what it holds, so reading that needs no lock here.
func (c *client) subscribe(s *stream) {
	release := c.fleet.release
	if c.view.Role == plan.Agent {
		release = WithVersions
	}
	node, versions := c.node(), c.fleet.catalog.resumes(&c.held, release, c.random)
	for _, t := range c.types {
		m := appendField(appendField(newMessage(), requestNode, node), requestTypeURL, t.URL())
		if t == cache.Address && c.view.Role == plan.OnDemand {
			m = appendField(appendField(m, requestSubscribe, "*"), requestUnsubscribe, "*")
		}
		s.send(m, versions[t])
	}
	for _, id := range c.view.Lookups {
		if c.held.get(id) == 0 {
			m := appendField(newMessage(), requestTypeURL, cache.Address.URL())
			s.send(appendField(m, requestSubscribe, c.fleet.catalog.plan.Resources[id].Name), nil)
		}
	}
}

func (c *client) apply(r *response) {
	now, recording := c.fleet.Now(), c.fleet.recording.Load()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, it := range r.items {
		if recording {
			if prev := c.held.get(it.id); prev != it.variant {
				c.log = append(c.log, receipt{now, it.id, prev, it.variant})
			}
		}
		c.held.set(it.id, it.variant)
	}
	c.unanswered &^= 1 << r.typ
	if onlyBarrier := recording && len(r.items) == 1 && r.items[0].id == c.fleet.config.Barrier; !onlyBarrier {
		c.traffic.Bytes += int64(r.size)
		c.traffic.Pushes++
		c.traffic.Last = now
	}
}
