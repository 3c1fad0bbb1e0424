package telemetry

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/ambit-mesh/ambit/server"
)

const (
	// traceTimeout is how long a trace waits for the last client.
	traceTimeout = 10 * time.Second
	// maxUntraced bounds the changes that wait. It is traceTimeout at the debouncer's top rate.
	maxUntraced = 6000
)

// A traceQueue holds changes until the clients have answered. Their traces are then
// built from their Stamps, so that the serving path carries no spans.
type traceQueue struct {
	sampler *rate.Limiter

	mu      sync.Mutex
	waiting []Change // by revision
}

// newTraceQueue takes about one change a second, or all if the SDK has a sampler to choose among them.
func newTraceQueue(all bool) *traceQueue {
	if all {
		return &traceQueue{sampler: rate.NewLimiter(rate.Inf, 0)}
	}
	return &traceQueue{sampler: rate.NewLimiter(1, 10)}
}

func (q *traceQueue) enqueue(c Change) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) < maxUntraced && q.sampler.Allow() {
		q.waiting = append(q.waiting, c)
	}
}

// flush traces the changes that every stream has answered, or that have waited
// long enough. Only one goroutine may call it.
func (q *traceQueue) flush(tracer trace.Tracer, streams func() []server.Stream) {
	q.mu.Lock()
	waiting := q.waiting
	q.mu.Unlock()
	if len(waiting) == 0 {
		return
	}
	open, done := streams(), 0
	for _, c := range waiting {
		behind := Behind(c, open)
		if behind > 0 && time.Since(c.Committed) < traceTimeout {
			break
		}
		emit(tracer, c, behind)
		done++
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = slices.Delete(q.waiting, 0, done)
}

// Behind counts the streams that were open at a change and have not caught up with it.
func Behind(c Change, streams []server.Stream) (n int) {
	for i := range streams {
		if s := &streams[i]; !s.Answered(c.Revision) && s.Opened.Before(c.Committed) {
			n++
		}
	}
	return n
}

func emit(tracer trace.Tracer, c Change, behind int) {
	causes := make([]string, len(c.Causes))
	for i, key := range c.Causes {
		causes[i] = key.String()
	}
	acknowledged, rejected := int(c.Acknowledged.Load()), int(c.Rejected.Load())
	ctx, root := tracer.Start(context.Background(), "push", trace.WithTimestamp(c.Observed), trace.WithAttributes(
		attribute.Int64("ambit.revision", int64(c.Revision)),
		attribute.StringSlice("ambit.causes", causes),
		attribute.Int("ambit.objects", c.Objects),
		attribute.Int("ambit.rebuilt_workloads", c.Rebuilt),
		attribute.Int("ambit.changed_resources", c.Changed),
		attribute.Int("ambit.clients.woken", c.Woken),
		attribute.Int("ambit.clients.acknowledged", acknowledged),
		attribute.Int("ambit.clients.rejected", rejected),
		attribute.Int("ambit.clients.behind", behind),
	))
	if !root.IsRecording() {
		return
	}
	// Stage i runs from marks[i] to marks[i+1].
	marks := []time.Time{c.Observed, c.Started, c.Committed}
	if acknowledged+rejected > 0 {
		sent := c.LastSent.Load()
		marks = append(marks, c.Committed.Add(time.Duration(sent)), c.Committed.Add(time.Duration(max(sent, c.LastAnswered.Load()))))
	}
	for i, end := range marks[1:] {
		_, span := tracer.Start(ctx, Stage(i).String(), trace.WithTimestamp(marks[i]))
		span.End(trace.WithTimestamp(end))
	}
	if rejected > 0 {
		root.SetStatus(codes.Error, "a client rejected the push")
	} else if behind > 0 {
		root.SetStatus(codes.Error, "a client has not answered")
	}
	root.End(trace.WithTimestamp(marks[len(marks)-1]))
}
