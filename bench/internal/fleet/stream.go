package fleet

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/url"
	"strconv"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	streamID = 1
	// HTTP/2's defaults, which a server can only raise.
	frameSize     = 16 << 10
	defaultWindow = 65535
	// ztunnel's windows. It tops one up when a third of it is used.
	ownStreamWindow = 2 << 20
	ownConnWindow   = 5 << 20
)

// A stream is one gRPC call on a connection of its own, driven by one goroutine.
//
// grpc-go would hold each response whole, which for a fleet that is sent a
// snapshot at once is gigabytes, and would pass each push and its ACK through
// three goroutines. So this speaks HTTP/2 frames, as little as one call needs.
type stream struct {
	out    transport
	framer *http2.Framer

	// queue has the requests that wait for the server's windows: the first ones,
	// and an ACK for each response that came meanwhile.
	queue                    []request
	connWindow, streamWindow int
	initialWindow            int
	// These count what has been received since each of the client's windows was topped up.
	connReceived, streamReceived uint32
	// accepted says that the server has sent headers.
	accepted bool
}

// A request is put together as it is sent, so that a resume is never whole in memory.
type request struct {
	data     []byte
	versions [][]byte
}

// A protocolError is a fault of the server that no retry would cure.
type protocolError struct{ error }

func newStream(t transport) *stream {
	s := &stream{out: t, framer: http2.NewFramer(t, t), connWindow: defaultWindow, streamWindow: defaultWindow, initialWindow: defaultWindow}
	s.framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	s.framer.SetMaxReadFrameSize(frameSize)
	s.framer.SetReuseFrames()
	return s
}

// open starts the call.
func (s *stream) open(config *Config, token string) error {
	scheme, credentials := "http", [][2]string(nil)
	if config.TLS != nil {
		scheme = "https"
	}
	if token != "" {
		credentials = [][2]string{{"authorization", "Bearer " + token}, {"clusterid", config.ClusterID}}
	}
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, h := range append([][2]string{
		{":method", "POST"}, {":scheme", scheme}, {":authority", config.Addr},
		{":path", discovery.AggregatedDiscoveryService_DeltaAggregatedResources_FullMethodName},
		{"content-type", "application/grpc"}, {"te", "trailers"},
	}, credentials...) {
		// ztunnel keeps its token out of the header table.
		_ = encoder.WriteField(hpack.HeaderField{Name: h[0], Value: h[1], Sensitive: h[0] == "authorization"}) // into a bytes.Buffer
	}
	_, err := io.WriteString(s.out, http2.ClientPreface)
	return errors.Join(err,
		s.framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: ownStreamWindow}),
		s.framer.WriteWindowUpdate(0, ownConnWindow-defaultWindow),
		s.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: streamID, BlockFragment: block.Bytes(), EndHeaders: true}))
}

// newMessage returns room for the prefix, to append fields to and pass to send.
func newMessage() []byte { return make([]byte, prefixSize, 128) }

// send queues a request, with the given initial_resource_versions after its fields.
func (s *stream) send(message []byte, versions [][]byte) {
	size := len(message) - prefixSize
	for _, piece := range versions {
		size += len(piece)
	}
	binary.BigEndian.PutUint32(message[1:], uint32(size))
	s.queue = append(s.queue, request{message, versions})
}

// flush writes as much of the queue as the windows allow.
func (s *stream) flush() error {
	for len(s.queue) > 0 && min(s.connWindow, s.streamWindow) > 0 {
		r := &s.queue[0]
		for ; len(r.versions) > 0 && len(r.data) < frameSize; r.versions = r.versions[1:] {
			r.data = append(r.data, r.versions[0]...)
		}
		n := min(len(r.data), frameSize, s.connWindow, s.streamWindow)
		if err := s.framer.WriteData(streamID, false, r.data[:n]); err != nil {
			return err
		}
		s.connWindow, s.streamWindow = s.connWindow-n, s.streamWindow-n
		if r.data = r.data[:copy(r.data, r.data[n:])]; len(r.data)+len(r.versions) == 0 {
			*r = request{}
			s.queue = s.queue[:copy(s.queue, s.queue[1:])]
		}
	}
	return s.out.flush()
}

// run feeds the stream's bytes to a parser. It returns io.EOF if the server ends
// the call with OK, and otherwise why it ended.
func (s *stream) run(p *parser) error {
	for {
		if err := s.flush(); err != nil {
			return err
		}
		frame, err := s.framer.ReadFrame()
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
		switch f := frame.(type) {
		case *http2.DataFrame:
			err = s.data(f, p)
		case *http2.MetaHeadersFrame:
			if f.StreamEnded() {
				return statusOf(f)
			}
			s.accepted = true
		case *http2.RSTStreamFrame:
			return http2.StreamError{StreamID: streamID, Code: f.ErrCode}
		case *http2.WindowUpdateFrame:
			if f.StreamID == 0 {
				s.connWindow += int(f.Increment)
			} else {
				s.streamWindow += int(f.Increment)
			}
		case *http2.SettingsFrame:
			if size, ok := f.Value(http2.SettingInitialWindowSize); ok {
				s.streamWindow, s.initialWindow = s.streamWindow+int(size)-s.initialWindow, int(size)
			}
			if !f.IsAck() {
				err = s.framer.WriteSettingsAck()
			}
		case *http2.PingFrame:
			if !f.IsAck() {
				err = s.framer.WritePing(true, f.Data)
			}
		}
		if err != nil {
			return err
		}
	}
}

func (s *stream) data(f *http2.DataFrame, p *parser) error {
	if err := p.write(f.Data()); err != nil {
		return protocolError{err}
	} else if f.StreamEnded() {
		return io.EOF
	}
	s.connReceived, s.streamReceived = s.connReceived+f.Length, s.streamReceived+f.Length
	return errors.Join(s.topUp(0, &s.connReceived, ownConnWindow), s.topUp(streamID, &s.streamReceived, ownStreamWindow))
}

func (s *stream) topUp(id uint32, received *uint32, window uint32) error {
	n := *received
	if n < window/3 {
		return nil
	}
	*received = 0
	return s.framer.WriteWindowUpdate(id, n)
}

func statusOf(trailers *http2.MetaHeadersFrame) error {
	var code int
	var message string
	for _, h := range trailers.RegularFields() {
		switch h.Name {
		case "grpc-status":
			code, _ = strconv.Atoi(h.Value)
		case "grpc-message":
			message, _ = url.PathUnescape(h.Value)
		}
	}
	if code == 0 {
		return io.EOF
	}
	return status.Error(codes.Code(code), message)
}
