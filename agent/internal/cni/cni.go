// Package cni is the protocol between ambit-cni and the agent: on a Unix
// socket, one JSON request and one JSON response for each connection.
package cni

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/rootsock"
	"github.com/ambit-mesh/ambit/internal/base/fair"
)

const (
	version = 1
	// maxMessage has room for a GC that lists 2,000 sandboxes.
	maxMessage = 256 << 10
	// At maxConns, a new connection replaces the oldest whose request is unfinished after requestGrace.
	maxConns     = 256
	requestGrace = 100 * time.Millisecond
	// Timeout bounds the agent's work on one request.
	Timeout = 10 * time.Second
	// DefaultSocket does not outlive a reboot.
	DefaultSocket = "/var/run/ambit/cni.sock"
)

// A Command is one of the CNI's operations.
type Command string

// The operations that reach the agent.
const (
	Add   Command = "ADD"
	Del   Command = "DEL"
	Check Command = "CHECK"
	GC    Command = "GC"
)

// An Attachment is the runtime's name for one interface of one sandbox.
type Attachment struct {
	ContainerID string `json:"containerID,omitempty"`
	Interface   string `json:"ifname,omitempty"`
}

// A Request is what the runtime told the plugin.
type Request struct {
	Version int     `json:"version"`
	Command Command `json:"command"`
	Network string  `json:"network"`
	Attachment
	Netns     string `json:"netns,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	// UID is kubelet's, and empty if the runtime does not pass it on.
	UID string       `json:"uid,omitempty"`
	IPs []netip.Addr `json:"ips,omitempty"`
	// Valid has, for GC, the network's attachments that are still in use.
	Valid []Attachment `json:"valid,omitempty"`
}

// A Response has no Error if the request succeeded.
type Response struct {
	Version int    `json:"version"`
	Error   string `json:"error,omitempty"`
	// Refused says that trying again will not help.
	Refused bool `json:"refused,omitempty"`
}

// A Refusal is the reason why a pod cannot have the capture that it asks for.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Call asks the agent. An error means that it gave no answer.
func Call(socket string, req Request, timeout time.Duration) (Response, error) {
	deadline := time.Now().Add(timeout)
	conn, err := (&net.Dialer{Deadline: deadline}).Dial("unix", socket)
	if err != nil {
		return Response{}, err
	}
	defer conn.Close()
	req.Version = version
	if err := errors.Join(conn.SetDeadline(deadline), json.NewEncoder(conn).Encode(req)); err != nil {
		return Response{}, err
	}
	var response Response
	if err := json.NewDecoder(io.LimitReader(conn, maxMessage)).Decode(&response); err != nil {
		return Response{}, fmt.Errorf("read the answer from %s: %w", socket, err)
	}
	if response.Version != version {
		return Response{}, fmt.Errorf("the agent speaks version %d, and the plugin version %d", response.Version, version)
	}
	return response, nil
}

// Serve answers requests until ctx ends. It then closes the listener, and
// finishes the requests that it has begun.
func Serve(ctx context.Context, l *rootsock.Listener, log *slog.Logger, handle func(context.Context, Request) error) {
	defer context.AfterFunc(ctx, func() { l.Close() })()
	var calls sync.WaitGroup
	defer calls.Wait()
	slots := fair.NewPool(maxConns)
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			log.Warn("refused a connection to the CNI socket", "error", err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		take := func() *fair.Slot { return slots.Take("", func() { conn.Close() }) }
		slot := take()
		for ; slot == nil; slot = take() {
			time.Sleep(10 * time.Millisecond) // others wait in the socket's backlog
		}
		calls.Go(func() {
			defer slot.Release()
			defer conn.Close()
			answer(ctx, conn, slot, handle)
		})
	}
}

// readRequest lets a newcomer have the slot once the request has taken requestGrace.
func readRequest(conn net.Conn, slot *fair.Slot) (req Request, err error) {
	idle := make(chan struct{})
	grace := time.AfterFunc(requestGrace, func() {
		slot.SetIdle(true)
		close(idle)
	})
	limited := &io.LimitedReader{R: conn, N: maxMessage}
	if err = json.NewDecoder(limited).Decode(&req); err != nil && limited.N == 0 {
		err = fmt.Errorf("it is over %d KiB", maxMessage>>10)
	}
	if !grace.Stop() {
		<-idle
		slot.SetIdle(false)
	}
	return req, err
}

func answer(ctx context.Context, conn net.Conn, slot *fair.Slot, handle func(context.Context, Request) error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), Timeout)
	defer cancel()
	// A plugin that cannot be read or answered times out by itself.
	_ = conn.SetDeadline(time.Now().Add(Timeout + time.Second))
	req, err := readRequest(conn, slot)
	switch {
	case err != nil:
		err = fmt.Errorf("read the request: %w", err)
	case req.Version != version:
		err = fmt.Errorf("the plugin speaks version %d, and the agent version %d", req.Version, version)
	default:
		err = handle(ctx, req)
	}
	response := Response{Version: version}
	if err != nil {
		response.Error = err.Error()
		_, response.Refused = errors.AsType[Refusal](err)
	}
	_ = json.NewEncoder(conn).Encode(response)
}
