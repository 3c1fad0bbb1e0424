package locate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

// forwarded reaches a port of a pod with no listener on this machine, which its
// other users could connect to.
func forwarded(config *rest.Config, p pod, port int) Target {
	return Target{Name: p.name, Node: p.node, transition: p.transition, address: "127.0.0.1:" + strconv.Itoa(port), dial: func(ctx context.Context, setCause func(error)) (net.Conn, error) {
		if p.phase != corev1.PodRunning {
			return nil, fmt.Errorf("its pod is %s", cmp.Or(p.phase, corev1.PodPending))
		}
		// client-go's dialers take no context, so one that is late is left to finish alone.
		ours, theirs := net.Pipe()
		opened := make(chan error, 1)
		go relay(config, p, port, theirs, opened, setCause)
		select {
		case err := <-opened:
			if err == nil {
				return ours, nil
			}
			ours.Close()
			return nil, fmt.Errorf("cannot forward a port to it: %w", err)
		case <-ctx.Done():
			ours.Close()
			return nil, ctx.Err()
		}
	}}
}

// relay joins local to the pod's port until either side ends.
func relay(config *rest.Config, p pod, port int, local net.Conn, opened chan<- error, setCause func(error)) {
	defer local.Close()
	tunnel, err := openTunnel(config, p)
	if err != nil {
		opened <- err
		return
	}
	defer tunnel.Close()
	open := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(port))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return tunnel.CreateStream(headers)
	}
	errorStream, err := open(corev1.StreamTypeError)
	var data httpstream.Stream
	if err == nil {
		errorStream.Close() // only for writing
		data, err = open(corev1.StreamTypeData)
	}
	if opened <- err; err != nil {
		return
	}

	errorRead := make(chan struct{})
	go func() {
		defer close(errorRead)
		if text, _ := io.ReadAll(io.LimitReader(errorStream, 4<<10)); len(text) > 0 {
			setCause(errors.New(string(text)))
			local.Close()
		}
	}()
	go func() {
		_, _ = io.Copy(local, data) // the reader of local sees any failure as its end
		select {
		case <-errorRead:
		case <-time.After(time.Second):
		}
		local.Close()
	}()
	_, _ = io.Copy(data, local)
	_ = data.Reset() // or unread bytes would hold the tunnel open
}

// openTunnel prefers WebSocket and falls back to SPDY, as kubectl does.
func openTunnel(config *rest.Config, p pod) (httpstream.Connection, error) {
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	target := base.JoinPath("/api/v1/namespaces", p.namespace, "pods", p.name, "portforward")
	overWebSocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(target, config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	overSPDY := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, target)
	tunnel, _, err := portforward.NewFallbackDialerForStreaming(overWebSocket, overSPDY, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	}).Dial(portforward.PortForwardProtocolV1Name)
	return tunnel, err
}
