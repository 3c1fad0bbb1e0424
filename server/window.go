package server

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	"github.com/ambit-mesh/ambit/server/internal/admit"
)

// maxUnacked is how many responses a client may owe an ACK for before the sender
// waits. A slow client's backlog then merges in the log, where its own node's
// changes can overtake it, instead of queueing in socket buffers.
const maxUnacked = 16

// A window holds a stream's responses that have not been acknowledged.
type window struct {
	sent     []sent
	sequence uint64 // of the latest response
	// acks says that the client has acknowledged anything. One that never does,
	// such as a debugging tool, is held back by flow control alone.
	acks bool
}

type sent struct {
	sequence uint64
	size     int
	at       time.Time
	// pass, if not nil, is the place that the response holds at the sending gate.
	pass *admit.Pass
}

func (w *window) full() bool { return w.acks && len(w.sent) >= maxUnacked }

func (w *window) bytes() (n int) {
	for _, s := range w.sent {
		n += s.size
	}
	return n
}

// add records a response and returns its nonce, "<revision>.<sequence>".
func (w *window) add(revision uint64, s sent) []byte {
	w.sequence++
	s.sequence = w.sequence
	if len(w.sent) == 4*maxUnacked {
		w.sent = slices.Delete(w.sent, 0, 1)
	}
	w.sent = append(w.sent, s)
	nonce := strconv.AppendUint(make([]byte, 0, 24), revision, 10)
	return strconv.AppendUint(append(nonce, '.'), w.sequence, 10)
}

// acknowledge takes an ACK or a NACK as settling its response and all before it.
// It reports whether any was outstanding.
func (w *window) acknowledge(nonce []byte) bool {
	_, digits, found := bytes.Cut(nonce, []byte{'.'})
	if !found {
		return false
	}
	sequence, err := strconv.ParseUint(string(digits), 10, 64)
	if err != nil || sequence > w.sequence {
		return false
	}
	n := 0
	for ; n < len(w.sent) && w.sent[n].sequence <= sequence; n++ {
		w.sent[n].pass.Leave()
	}
	w.sent, w.acks = slices.Delete(w.sent, 0, n), true
	return n > 0
}
