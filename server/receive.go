package server

import (
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/server/internal/transfer"
	"github.com/ambit-mesh/ambit/server/internal/wire"
)

const (
	// requestRate bounds a stream's requests a second, other than the ACKs that it owes.
	requestRate = 5000
	// namesPerRequest is how many names in a subscription change count as one more
	// request. Each is looked up under the cache's lock.
	namesPerRequest = 16
	// maxQueuedRequests and maxQueuedBytes bound the subscription changes that wait
	// for a sender that is busy. A run of lookups counts as one request.
	maxQueuedRequests = 4096
	maxQueuedBytes    = 8 << 20
	// maxUnknownTypes bounds the type URLs that a stream asks for in vain.
	maxUnknownTypes = 32
	// maxReason bounds the text that is kept of a rejection.
	maxReason = 2048
)

// An inbox holds what the receiver has read and the sender has yet to act on.
type inbox struct {
	requests []cache.Request
	bytes    int
	// footprint is the memory that the requests hold.
	footprint int
	// lastIsLookup says that the last request only subscribes, and is not a first one.
	lastIsLookup bool
	// unknown has the type URLs that are due their one empty response.
	unknown []string
	// retained are the messages that the requests' versions point into, and permits those
	// under which they were read.
	retained []*wire.Incoming
	permits  []*transfer.Permit
	// opened has a bit for each type that has had its first request, and resumed
	// for each of those that listed versions. These two outlast take.
	opened, resumed typeSet
}

type typeSet uint8

func setOf(t cache.Type) typeSet { return 1 << t }

func (s typeSet) has(t cache.Type) bool { return s&setOf(t) != 0 }

// take returns the work for one step, given the types that have been answered
// before. Each mention of the wildcard can cost a whole state, so a step has at
// most one for each type beyond its first request, and the rest stay behind.
func (in *inbox) take(started typeSet) inbox {
	taken := *in
	*in = inbox{opened: in.opened, resumed: in.resumed}
	var whole, deferred typeSet
	taken.requests = slices.DeleteFunc(taken.requests, func(r cache.Request) bool {
		switch t := setOf(r.Type); {
		case !started.has(r.Type):
			started |= t
		case slices.Contains(r.Subscribe, "*") || slices.Contains(r.Unsubscribe, "*"):
			whole, deferred = whole|t, deferred|whole&t
		}
		if deferred.has(r.Type) {
			in.requests, in.bytes, in.footprint = append(in.requests, r), taken.bytes, taken.footprint
		}
		return deferred.has(r.Type)
	})
	return taken
}

func (in *inbox) release() {
	for _, msg := range in.retained {
		msg.Release()
	}
	for _, permit := range in.permits {
		permit.Release()
	}
}

// keep charges the server's budget for the requests that wait, since any number of streams can have
// some. The caller holds st.mu.
func (st *stream) keep(bytes int) {
	if bytes != st.kept {
		st.conn.buffered.Keep(bytes - st.kept)
		st.kept = bytes
	}
}

// A receiver reads a stream's requests. It never waits for the sender, because
// ztunnel stops reading when its own requests are not read.
type receiver struct {
	*stream
	sender  *sender // nil until the first request
	limiter *rate.Limiter
	unknown []string
	logged  time.Time // when a rejection was last logged
	// permit is the one under which the current message was read, if any.
	permit *transfer.Permit
}

func (st *stream) receive() {
	r := receiver{stream: st, limiter: rate.NewLimiter(requestRate, requestRate)}
	var msg *wire.Incoming
	err := onOwnStack(func() (err error) {
		msg, err = r.first()
		return err
	})
	for err == nil {
		var retained bool
		if retained, err = r.handle(msg); err != nil {
			break
		}
		if retained {
			msg = new(wire.Incoming)
		} else {
			msg.Release()
			r.permit.Release()
		}
		err = r.read(msg)
	}
	r.permit.Release()
	if !errors.Is(err, io.EOF) {
		st.end(err)
		return
	}
	// A client that has closed its side is still sent changes, but cannot answer them.
	st.mu.Lock()
	st.window.acks = false
	st.mu.Unlock()
	r.sender.nudge()
}

func (r *receiver) read(msg *wire.Incoming) error {
	if err := r.rpc.RecvMsg(msg); err != nil {
		return err
	}
	if r.permit = r.conn.raw.EndMessage(); msg.Err != nil {
		return invalid(msg.Err)
	}
	return nil
}

func invalid(err error) error {
	return status.Errorf(codes.InvalidArgument, "invalid request: %v", err)
}

// first reads the stream's first request and starts the sender.
func (r *receiver) first() (*wire.Incoming, error) {
	arrived := make(chan struct{})
	defer close(arrived)
	go r.expectRequest(arrived)

	msg := new(wire.Incoming)
	if err := r.read(msg); errors.Is(err, io.EOF) {
		return nil, invalid(errors.New("the stream ended before its first request"))
	} else if err != nil {
		return nil, err
	}
	who, err := readIdentity(msg.Node)
	if err != nil {
		return nil, invalid(err)
	}
	if err := r.caller.mayClaim(who); err != nil {
		return nil, r.server.refuse(r.conn, err)
	}
	r.mu.Lock()
	r.who = who
	r.mu.Unlock()
	r.sender = r.startSender()
	return msg, nil
}

// expectRequest closes the stream unless a request arrives, or is on its way.
func (st *stream) expectRequest(arrived <-chan struct{}) {
	stallTimeout := st.server.opts.StallTimeout
	for waiting := true; waiting; waiting = st.conn.raw.Transferring() {
		select {
		case <-arrived:
			return
		case <-time.After(stallTimeout):
		}
	}
	st.evict(codes.DeadlineExceeded, "no complete request came within %v", stallTimeout)
}

// handle acts on one request, and reports whether the inbox has retained it.
func (r *receiver) handle(msg *wire.Incoming) (retained bool, err error) {
	if len(msg.TypeURL) == 0 {
		return false, invalid(errors.New("it has no type_url"))
	}
	typ, known := cache.TypeOf(msg.TypeURL)
	if known {
		if err := r.caller.mayRead(typ); err != nil {
			return false, r.server.refuse(r.conn, err)
		}
	}

	var rejection *Rejection
	if msg.Rejected {
		rejection = &Rejection{TypeURL: string(msg.TypeURL), Reason: clip(msg.Reason), Cut: max(0, len(msg.Reason)-maxReason), At: time.Now()}
	}
	r.mu.Lock()
	wasFull := r.window.full()
	owed := r.window.answer(msg.Nonce, rejection, msg.Reason, r.delivered)
	if rejection != nil && !owed && known { // its response is forgotten, or was answered before
		r.window.rejections.settle(&sent{typ: typ}, rejection, msg.Reason)
	}
	queued, cost := false, 0
	switch {
	case !known:
		queued, err = r.queueUnknown(string(msg.TypeURL))
	case !r.inbox.opened.has(typ):
		r.queueFirst(typ, msg)
		queued, retained = true, true
	case len(msg.Subscribe)+len(msg.Unsubscribe) > 0:
		queued, err = true, r.queueChange(typ, msg)
		cost = (len(msg.Subscribe) + len(msg.Unsubscribe)) / namesPerRequest
	}
	if queued && r.ctx.Err() == nil {
		n := msg.Footprint()
		r.inbox.footprint += n
		r.keep(r.kept + n)
	}
	if rejection != nil {
		r.rejection = rejection
	}
	// The sender may release a retained message as soon as the lock is free.
	r.mu.Unlock()

	if err != nil {
		r.evict(codes.ResourceExhausted, "%v", err)
		return false, err
	}
	if rejection != nil {
		r.noteRejection(rejection)
	}
	if queued || wasFull {
		r.sender.nudge()
	}
	if !owed {
		cost++
	}
	for ; cost > 0 && err == nil; cost -= requestRate {
		err = r.limiter.WaitN(r.ctx, min(cost, requestRate))
	}
	return retained, err
}

func (r *receiver) delivered(d Delivery) {
	if len(d.Changes) > 0 {
		r.latency = d.Answered.Sub(d.Changes[0].Observed)
	}
	if !r.onlyReads() {
		r.server.countAnswer(r.caller.Place(r.who.node), d)
	}
	if r.server.opts.OnDelivery != nil {
		r.server.opts.OnDelivery(d)
	}
}

func clip(text []byte) string {
	return strings.ToValidUTF8(string(text[:min(len(text), maxReason)]), "\uFFFD")
}

// noteRejection logs at most one rejection a second. Nothing is sent again: the
// client keeps the good parts of the response, and would reject the rest again.
func (r *receiver) noteRejection(rejection *Rejection) {
	r.server.counts.rejections.Add(1)
	if rejection.At.Sub(r.logged) >= time.Second {
		r.logged = rejection.At
		r.server.opts.Log.Warn("a client rejected a response",
			"client", r.who.id, "node", r.who.node, "type", rejection.TypeURL, "reason", rejection.Reason)
	}
}

func (r *receiver) queueUnknown(url string) (queued bool, err error) {
	if slices.Contains(r.unknown, url) {
		return false, nil
	}
	if len(r.unknown) == maxUnknownTypes {
		return false, errors.New("the client asked for too many types that ambit does not serve")
	}
	r.unknown, r.inbox.unknown = append(r.unknown, url), append(r.inbox.unknown, url)
	return true, nil
}

func (r *receiver) queueFirst(typ cache.Type, msg *wire.Incoming) {
	in := &r.inbox
	req := cache.Request{Type: typ, Subscribe: msg.Subscribe, Unsubscribe: msg.Unsubscribe}
	if msg.Listed > 0 {
		req.Versions = msg.Versions()
		in.resumed |= setOf(typ)
	}
	in.opened |= setOf(typ)
	in.lastIsLookup = false
	in.requests, in.retained = append(in.requests, req), append(in.retained, msg)
	in.permits, r.permit = append(in.permits, r.permit), nil
}

func (r *receiver) queueChange(typ cache.Type, msg *wire.Incoming) error {
	in := &r.inbox
	if len(in.requests) >= maxQueuedRequests || in.bytes > maxQueuedBytes {
		return errors.New("the client changes its subscriptions faster than it reads the answers")
	}
	in.bytes += msg.Size()
	if n := len(in.requests) - 1; in.lastIsLookup && in.requests[n].Type == typ && len(msg.Unsubscribe) == 0 {
		in.requests[n].Subscribe = append(in.requests[n].Subscribe, msg.Subscribe...)
		return nil
	}
	in.requests = append(in.requests, cache.Request{Type: typ, Subscribe: msg.Subscribe, Unsubscribe: msg.Unsubscribe})
	in.lastIsLookup = len(msg.Unsubscribe) == 0
	return nil
}
