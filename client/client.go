package client

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Two reasons for which a stream fails to start. Test for them with [errors.Is].
var (
	// ErrUnreachable means that no connection could be made.
	ErrUnreachable = errors.New("no server is listening")
	// ErrNotReady means that the server is there, and takes no streams for now.
	ErrNotReady = errors.New("server is not ready")
)

// The wait between streams doubles from minBackoff to maxBackoff.
const (
	minBackoff = 50 * time.Millisecond
	maxBackoff = 5 * time.Second
)

// An Update is the effect of one response. It may be empty.
type Update struct {
	Type Type
	// Received is when the response had arrived, before its resources were decoded.
	Received time.Time
	// Added and Changed have the new content. A resource sent again unchanged is in neither.
	Added, Changed []Resource
	// Removed has the last content of each resource that is gone.
	Removed []Resource
	// Unknown has the names that the server removed and the client did not hold.
	// That is the answer to a name subscribed to in vain. An IP may be listed
	// although its holder arrives, under its own name, in the same update.
	Unknown []string
	// Rejected names the resources that did not decode, and is nil if all did.
	// They keep their earlier content, and the server is sent a NACK.
	Rejected error
}

// A Handler is told what happens to a client. Any function may be nil. They are
// called one at a time, on the goroutine of Run, and may call the client's other methods.
type Handler struct {
	// OnUpdate is called for each response, once the client has applied it.
	OnUpdate func(Update)
	// OnSync is called once on each stream, when every type has had a response
	// with nothing rejected. From then on, the client follows the server.
	OnSync func()
	// OnDisconnect is called when a stream ends or fails to start, before the next attempt.
	OnDisconnect func(error)
}

// A Client is a subscription and the resources it has received. Its methods may
// be called from any goroutine.
type Client struct {
	config  Config
	running atomic.Bool
	synced  atomic.Bool
	wake    chan struct{} // signals that unsent has names

	mu     sync.Mutex
	held   map[Type]map[string]Resource // has a map for each subscribed type
	names  map[string]bool              // all that Subscribe was given
	unsent map[string]bool              // those still to be asked for on this stream
}

// New checks the configuration and returns a client that is not yet connected.
func New(config Config) (*Client, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	c := &Client{
		config: config,
		wake:   make(chan struct{}, 1),
		held:   map[Type]map[string]Resource{},
		names:  map[string]bool{},
		unsent: map[string]bool{},
	}
	for _, t := range config.Types {
		c.held[t] = map[string]Resource{}
	}
	return c, nil
}

// Run follows the server until ctx ends, and returns the context's cause. It
// retries every failure, at most 5 s apart. Only one Run may be active at a
// time; a later one resumes from what the client holds.
func (c *Client) Run(ctx context.Context, h Handler) error {
	if !c.running.CompareAndSwap(false, true) {
		return errors.New("client is already running")
	}
	defer c.running.Store(false)
	for backoff := minBackoff; ; backoff = min(2*backoff, maxBackoff) {
		err := c.follow(ctx, h)
		if c.synced.Swap(false) {
			backoff = minBackoff
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if h.OnDisconnect != nil {
			h.OnDisconnect(err)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(backoff/2 + rand.N(backoff/2)):
		}
	}
}

// Fetch returns the server's current state, ordered by type and then by name.
// It makes one attempt, and fails if any resource does not decode.
func Fetch(ctx context.Context, config Config) ([]Resource, error) {
	c, err := New(config)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err = c.Run(ctx, Handler{
		OnUpdate: func(u Update) {
			if u.Rejected != nil {
				stop(u.Rejected)
			}
		},
		OnSync:       func() { stop(errFetched) },
		OnDisconnect: stop,
	})
	if !errors.Is(err, errFetched) {
		return nil, err
	}
	var all []Resource
	for _, t := range c.config.Types {
		all = append(all, c.Resources(t)...)
	}
	return all, nil
}

var errFetched = errors.New("fetched")

// Synced reports whether the client is connected and has the server's state.
func (c *Client) Synced() bool { return c.synced.Load() }

// Get returns the resource held under a name.
func (c *Client) Get(t Type, name string) (Resource, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r, ok := c.held[t][name]
	return r, ok
}

// Resources returns all that are held of a type, ordered by name.
func (c *Client) Resources(t Type) []Resource {
	c.mu.Lock()
	all := slices.Collect(maps.Values(c.held[t]))
	c.mu.Unlock()
	slices.SortFunc(all, byName)
	return all
}

// Subscribe asks for Address resources by a workload's UID, by a service's
// "namespace/hostname", or by "network/ip" ("/10.0.0.1" with no network). It
// does not block: the answer comes as an [Update]. The names stay subscribed for
// the client's life, and those given before Run are part of its first state.
// Without [Config.OnDemand] it does nothing, since every Address is sent anyway.
func (c *Client) Subscribe(names ...string) {
	if !c.config.OnDemand {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		c.names[name], c.unsent[name] = true, true
	}
	select {
	case c.wake <- struct{}{}:
	default:
	}
}
