package buffered

import (
	"bytes"
	"slices"
	"testing"

	"golang.org/x/net/http2"
)

// FuzzFrames checks that what is counted does not depend on how the bytes arrive, and that the
// sums are those of the streams.
func FuzzFrames(f *testing.F) {
	var seed bytes.Buffer
	w := http2.NewFramer(&seed, nil)
	for _, err := range []error{
		w.WriteHeaders(http2.HeadersFrameParam{StreamID: 1}), w.WriteHeaders(http2.HeadersFrameParam{StreamID: 3}),
		w.WriteData(1, false, []byte("\x00\x00\x00\x00\x02ab\x00\x00\x00")), w.WriteDataPadded(1, false, []byte("\x00\x09abc"), make([]byte, 4)),
		w.WriteData(3, false, []byte("\x00\xff\xff\xff\xffa")), w.WriteRSTStream(3, http2.ErrCodeCancel), w.WriteData(1, true, nil),
	} {
		if err != nil {
			f.Fatal(err)
		}
	}
	for cut := range 4 {
		f.Add(seed.Bytes()[:seed.Len()-11*cut], uint8(cut))
	}
	f.Fuzz(func(t *testing.T, frames []byte, step uint8) {
		follow := func(step int) (arrived, announced int) {
			c := &Conn{streams: map[uint32]*message{}}
			for piece := range slices.Chunk(frames, step) {
				c.in.split(piece, c.received)
			}
			held := 0
			for _, m := range c.streams {
				arrived, announced, held = arrived+m.got, announced+m.size(), held+m.held
			}
			if c.requests != held || c.announced != announced || held < arrived {
				t.Fatalf("it counts %d and %d, but its streams hold %d for %d bytes and announce %d", c.requests, c.announced, held, arrived, announced)
			}
			return arrived, announced
		}
		arrived, announced := follow(len(frames) + 1)
		if a, b := follow(int(step) + 1); a != arrived || b != announced {
			t.Errorf("in pieces %d of %d bytes have arrived, and at once %d of %d", a, b, arrived, announced)
		}
	})
}
