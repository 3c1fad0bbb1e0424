package server

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/server/internal/transfer"
)

const (
	// maxUnacked is how many responses a client may owe an ACK for before the sender
	// waits. A slow client's backlog then merges in the log, where its own node's
	// changes can overtake it, instead of queueing in socket buffers.
	maxUnacked = 16
	// maxRemembered bounds the unanswered responses of a client that never answers, and the
	// rejected ones of any. Past it, the second oldest response is forgotten, or the two
	// oldest rejected spans are merged.
	maxRemembered = 64
)

// A window holds a stream's responses that have not been answered.
type window struct {
	sent     []sent
	sequence uint64 // of the latest response
	// acks says that the client has answered anything. One that never does, such as
	// a debugging tool, is held back by flow control alone.
	acks bool
	// answered is the revision of the latest step that has been answered in full.
	answered uint64
	// rejected has the steps of which the client has rejected a part.
	rejected []Span
	// nacked says that it has rejected a part of the step that it is answering.
	nacked bool
	// rejections are those that still stand.
	rejections rejections
}

// A Span is the revisions from First to Last. First is 0 for a first state.
type Span struct{ First, Last uint64 }

// sent is one response of a cache.Step.
type sent struct {
	sequence uint64
	size     int
	at       time.Time
	span     Span // of its step; the zero Span if that brought no revision
	stamps   []*cache.Stamp
	// parts is its content, or nil if that is not kept.
	parts [][]byte
	typ   cache.Type
	// last marks the last response of its step, and permit, if not nil, is the one under which
	// the step is sent.
	last   bool
	permit *transfer.Permit
}

func (w *window) full() bool { return w.acks && len(w.sent) >= maxUnacked }

func (w *window) bytes() (n int) {
	for i := range w.sent {
		n += w.sent[i].size
	}
	return n
}

// retained returns the size of the responses whose content is kept.
func (w *window) retained() (n int) {
	for i := range w.sent {
		if w.sent[i].parts != nil {
			n += w.sent[i].size
		}
	}
	return n
}

// add records a response and appends its nonce, "<revision>.<sequence>".
func (w *window) add(nonce []byte, revision uint64, s sent) []byte {
	w.sequence++
	s.sequence = w.sequence
	if len(w.sent) == maxRemembered {
		w.sent = slices.Delete(w.sent, 1, 2) // the oldest stays, to show the lag
	}
	// Any response may end a rejection, and a client that has sent one does answer.
	if w.retained()+s.size > maxRetained && (len(w.rejections.byName) == 0 || len(w.sent) > maxUnacked) {
		s.parts = nil
	}
	w.sent = append(w.sent, s)
	nonce = strconv.AppendUint(nonce, revision, 10)
	return strconv.AppendUint(append(nonce, '.'), w.sequence, 10)
}

// answer takes an ACK or a NACK as settling its response and all before it, and
// calls done for each step that is now answered in full. It reports whether the
// nonce settled any response. nack is nil for an ACK, and reason is its whole text.
func (w *window) answer(nonce []byte, nack *Rejection, reason []byte, done func(Delivery)) bool {
	_, digits, found := bytes.Cut(nonce, []byte{'.'})
	if !found {
		return false
	}
	sequence, err := strconv.ParseUint(string(digits), 10, 64)
	if err != nil || sequence > w.sequence {
		return false
	}
	n, now := 0, time.Now()
	for ; n < len(w.sent) && w.sent[n].sequence <= sequence; n++ {
		s := &w.sent[n]
		if nack != nil && s.sequence == sequence {
			w.nacked = true
			w.rejections.settle(s, nack, reason)
		} else {
			w.rejections.settle(s, nil, nil)
		}
		if !s.last {
			continue
		}
		s.permit.Release()
		w.answered = max(w.answered, s.span.Last)
		if w.nacked && s.span != (Span{}) {
			w.noteRejected(s.span)
		}
		done(Delivery{Changes: s.stamps, Sent: s.at, Answered: now, Rejected: w.nacked})
		w.nacked = false
	}
	w.sent, w.acks = slices.Delete(w.sent, 0, n), true
	return n > 0
}

func (w *window) noteRejected(span Span) {
	if r := w.rejected; len(r) == maxRemembered {
		r[1] = Span{min(r[0].First, r[1].First), r[1].Last}
		w.rejected = slices.Delete(r, 0, 1)
	}
	w.rejected = append(w.rejected, span)
}
