package buffered

import (
	"encoding/binary"

	"golang.org/x/net/http2"
)

const frameHeaderLen = 9

// A frame is the header of an HTTP/2 frame.
type frame struct {
	kind   http2.FrameType
	flags  http2.Flags
	stream uint32
	length int
}

// A splitter follows the frames in one direction of a connection, without keeping them.
type splitter struct {
	header [frameHeaderLen]byte
	got    int
	// frame is the current one, and left what is still to come of its payload.
	frame frame
	left  int
}

// split calls visit with each piece of a payload in p, and that piece's offset. A frame without a
// payload has one empty piece.
func (s *splitter) split(p []byte, visit func(f *frame, offset int, piece []byte)) {
	for len(p) > 0 {
		if s.left == 0 {
			n := copy(s.header[s.got:], p)
			if p, s.got = p[n:], s.got+n; s.got < frameHeaderLen {
				return
			}
			h := &s.header
			s.got, s.left = 0, int(binary.BigEndian.Uint32(h[:])>>8)
			s.frame = frame{http2.FrameType(h[3]), http2.Flags(h[4]), binary.BigEndian.Uint32(h[5:]) &^ (1 << 31), s.left}
		}
		n := min(s.left, len(p))
		if n > 0 || s.left == 0 {
			visit(&s.frame, s.frame.length-s.left, p[:n])
		}
		p, s.left = p[n:], s.left-n
	}
}

// A message is what has arrived of a stream's current gRPC message.
type message struct {
	// prefix is a flag and the length. got counts it too.
	prefix [5]byte
	got    int
	// held is got, plus what gRPC spends on keeping each piece.
	held int
}

// pieceOverhead keeps a message that comes in tiny frames from costing more than it is charged.
const pieceOverhead = 64

// size returns the announced size, or 0 while that is unknown.
func (m *message) size() int {
	if m.got < len(m.prefix) {
		return 0
	}
	return len(m.prefix) + int(min(binary.BigEndian.Uint32(m.prefix[1:]), 1<<30))
}

func (m *message) add(data []byte) {
	for len(data) > 0 {
		n := min(len(data), m.size()-m.got)
		if m.got < len(m.prefix) {
			n = copy(m.prefix[m.got:], data)
		}
		data, m.got, m.held = data[n:], m.got+n, m.held+n+pieceOverhead
		if m.got == m.size() {
			*m = message{}
		}
	}
}
