package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// maxRejections bounds the resources that one NACK names.
const maxRejections = 10

// A stream is one attempt to follow the server.
type stream struct {
	ads    discovery.AggregatedDiscoveryService_DeltaAggregatedResourcesClient
	sendMu sync.Mutex
}

// send drops the error, because a failed send ends the stream and Recv says why.
func (s *stream) send(request *discovery.DeltaDiscoveryRequest) {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	_ = s.ads.Send(request)
}

// follow runs one stream on a connection of its own, and returns why it ended.
func (c *Client) follow(ctx context.Context, h Handler) error {
	var sender sync.WaitGroup
	defer sender.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, ads, err := c.config.open(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()

	s := &stream{ads: ads}
	waiting := map[Type]bool{}
	for _, t := range c.config.Types {
		waiting[t] = true
		s.send(c.firstRequest(t))
	}
	sender.Go(func() { c.sendNames(ctx, s) })

	for answered := false; ctx.Err() == nil; answered = true {
		response, err := ads.Recv()
		if err != nil {
			// A status that the server sent has trailers; a broken connection has none.
			return c.config.explainEnd(err, !answered && len(ads.Trailer()) > 0)
		}
		update, subscribed := c.apply(response)
		ack := &discovery.DeltaDiscoveryRequest{TypeUrl: response.GetTypeUrl(), ResponseNonce: response.GetNonce()}
		if update.Rejected != nil {
			ack.ErrorDetail = status.New(codes.InvalidArgument, update.Rejected.Error()).Proto()
		} else {
			delete(waiting, update.Type)
		}
		s.send(ack)
		if subscribed && h.OnUpdate != nil {
			h.OnUpdate(update)
		}
		if len(waiting) == 0 && !c.synced.Swap(true) && h.OnSync != nil {
			h.OnSync()
		}
	}
	return ctx.Err()
}

func (c Config) explainEnd(err error, refused bool) error {
	switch s := status.Convert(err); {
	case errors.Is(err, io.EOF):
		return fmt.Errorf("server at %s ended the stream", c.Server)
	case refused && s.Code() == codes.Unavailable:
		return fmt.Errorf("%w at %s: %s", ErrNotReady, c.Server, s.Message())
	case refused:
		return fmt.Errorf("server at %s refused the stream: %w", c.Server, statusError{s})
	default:
		return fmt.Errorf("lost the stream from %s: %w", c.Server, statusError{s})
	}
}

// A statusError is a gRPC status without the "rpc error" boilerplate.
type statusError struct{ status *status.Status }

func (e statusError) Error() string {
	return fmt.Sprintf("%s (%s)", e.status.Message(), e.status.Code())
}
func (e statusError) GRPCStatus() *status.Status { return e.status }

func (c *Client) firstRequest(t Type) *discovery.DeltaDiscoveryRequest {
	c.mu.Lock()
	defer c.mu.Unlock()
	request := &discovery.DeltaDiscoveryRequest{
		Node:                    c.config.node(),
		TypeUrl:                 string(t),
		InitialResourceVersions: make(map[string]string, len(c.held[t])),
	}
	for name, r := range c.held[t] {
		request.InitialResourceVersions[name] = r.Version
	}
	if t == Address && c.config.OnDemand {
		clear(c.unsent)
		request.ResourceNamesSubscribe = slices.Sorted(maps.Keys(c.names))
		if len(c.names) == 0 {
			// Empty lists would mean everything. Taking the wildcard and dropping it means nothing.
			request.ResourceNamesSubscribe, request.ResourceNamesUnsubscribe = []string{"*"}, []string{"*"}
		}
	}
	return request
}

// sendNames passes on what Subscribe is given while the stream is open.
func (c *Client) sendNames(ctx context.Context, s *stream) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		}
		c.mu.Lock()
		names := slices.Sorted(maps.Keys(c.unsent))
		clear(c.unsent)
		c.mu.Unlock()
		if len(names) > 0 {
			s.send(&discovery.DeltaDiscoveryRequest{TypeUrl: string(Address), ResourceNamesSubscribe: names})
		}
	}
}

// apply takes in a response, unless it is of a type that was not asked for.
// A name that is both sent and removed ends up removed.
func (c *Client) apply(response *discovery.DeltaDiscoveryResponse) (u Update, subscribed bool) {
	u = Update{Type: Type(response.GetTypeUrl()), Received: time.Now()}
	if !slices.Contains(c.config.Types, u.Type) {
		return u, false
	}
	decoded, rejected := decodeAll(u.Type, response.GetResources())
	u.Rejected = rejected

	c.mu.Lock()
	defer c.mu.Unlock()
	held := c.held[u.Type]
	removed := make(map[string]bool, len(response.GetRemovedResources()))
	for _, name := range response.GetRemovedResources() {
		removed[name] = true
		if old, ok := held[name]; ok {
			u.Removed = append(u.Removed, old)
			delete(held, name)
		} else {
			u.Unknown = append(u.Unknown, name)
		}
	}
	for _, r := range decoded {
		if removed[r.Name] {
			continue
		}
		if old, ok := held[r.Name]; !ok {
			u.Added = append(u.Added, r)
		} else if !proto.Equal(old.Message(), r.Message()) {
			u.Changed = append(u.Changed, r)
		}
		held[r.Name] = r
	}
	return u, true
}

func decodeAll(t Type, resources []*discovery.Resource) ([]Resource, error) {
	decoded := make([]Resource, 0, len(resources))
	var reasons []string
	for _, wire := range resources {
		if r, err := decode(t, wire); err == nil {
			decoded = append(decoded, r)
		} else if len(reasons) < maxRejections {
			reasons = append(reasons, fmt.Sprintf("%.512q: %v", r.Name, err))
		}
	}
	if bad := len(resources) - len(decoded); bad > 0 {
		return decoded, fmt.Errorf("cannot decode %d of %d resources: %s", bad, len(resources), strings.Join(reasons, "; "))
	}
	return decoded, nil
}
