package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// A listWatch makes one Reflector's requests.
//
// Its lists name no resource version, whatever the Reflector asks for. With one,
// a lagging API server may answer with an older state than we hold, and may
// ignore paging.
type listWatch struct {
	*informer
	path string
	// streamErr is why the streamed list failed, unless a plain one may do better.
	streamErr error
}

func (lw *listWatch) request() *rest.Request {
	req := lw.api.get(lw.path)
	if !lw.kind.IsCRD() {
		req.SetHeader("Accept", runtime.ContentTypeProtobuf+", "+runtime.ContentTypeJSON)
	}
	if lw.only.Name != "" {
		req.Param("fieldSelector", byName(lw.only.Name))
	}
	if lw.selector != "" {
		req.Param("labelSelector", lw.selector)
	}
	return req
}

// list turns each page into entries before it asks for the next.
func (lw *listWatch) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	if lw.streamErr != nil {
		return nil, lw.streamErr
	}
	list := &metav1.List{}
	for next := ""; ; {
		req := lw.request().Param("limit", pageSize)
		if next != "" {
			req.Param("continue", next)
		}
		body, err := fetch(ctx, pageTimeout, req)
		if err != nil {
			lw.noteRefusal(ctx, "list", err)
			return nil, err
		}
		page, err := lw.decodePage(body, func(obj runtime.Object) {
			list.Items = append(list.Items, runtime.RawExtension{Object: lw.consume(obj)})
		})
		if err != nil {
			return nil, err
		}
		if next = page.GetContinue(); next == "" {
			list.ResourceVersion = page.GetResourceVersion()
			return list, nil
		}
		lw.health.resetSilence()
	}
}

func (lw *listWatch) watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	ctx, cancel := context.WithCancel(ctx)
	s := &stream{listWatch: lw, events: make(chan watch.Event), stop: cancel, listing: opts.SendInitialEvents != nil}
	var err error
	if s.listing {
		s.events = make(chan watch.Event, listAhead)
		err = s.openList(ctx)
	} else {
		err = s.openWatch(ctx, opts.ResourceVersion)
	}
	if err != nil {
		cancel()
		return nil, err
	}
	go s.run(ctx)
	return s, nil
}

// listAhead is how many objects of a streamed list are decoded before the Reflector must wake.
const listAhead = 256

// A stream is one watch request: either a streamed list or the changes after one.
type stream struct {
	*listWatch
	listing bool
	body    io.ReadCloser
	expires time.Time // when the API server is to end a watch
	events  chan watch.Event
	stop    context.CancelFunc
}

func (s *stream) ResultChan() <-chan watch.Event { return s.events }
func (s *stream) Stop()                          { s.stop() }

// The Reflector is given these in place of the real cause, on which it might retry by
// itself, slowly and without telling anyone.
var (
	errNoStreaming = errors.New("no streamed list")
	errWatchBroke  = errors.New("the watch broke off")
)

// listFailed decides whether a plain list follows a streamed one that failed. It does
// if the API server refuses the request, or answers 500 because its etcd is too old.
// One that is busy or unavailable is not asked for more.
func (s *stream) listFailed(err error) {
	var status *apierrors.StatusError
	if !refused(err) && (!errors.As(err, &status) || status.Status().Code != http.StatusInternalServerError) {
		s.streamErr = err
	}
}

func (s *stream) request() *rest.Request {
	return s.listWatch.request().Param("watch", "true").Param("allowWatchBookmarks", "true")
}

func (s *stream) openList(ctx context.Context) (err error) {
	if s.forcePlainList.Swap(false) {
		return errNoStreaming
	}
	s.body, err = s.request().Param("sendInitialEvents", "true").
		Param("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan)).Stream(ctx)
	if err != nil {
		s.noteRefusal(ctx, "watch", err)
		s.listFailed(err)
		return errNoStreaming
	}
	s.health.allowed("watch")
	return nil
}

// openWatch retries while the API server is up and turns the request away, since a list
// is costly. It never resumes across an outage, in which etcd may have been restored:
// the same resource version would then stand for another history.
//
// The watch is short. The API server sends no bookmark for a kind whose resource
// version has not moved, so ending a watch on time is its only sure sign of life.
func (s *stream) openWatch(ctx context.Context, resourceVersion string) (err error) {
	length := (s.opts.StaleAfter / watchesPerStale).Truncate(time.Second)
	outages := s.api.outages.Load()
	for backoff := newBackoff(); ; {
		s.expires = time.Now().Add(length - length/10) // the two clocks may drift
		s.body, err = s.request().Param("resourceVersion", resourceVersion).
			Param("timeoutSeconds", strconv.Itoa(int(length.Seconds()))).Stream(ctx)
		if err == nil && s.api.outages.Load() != outages {
			s.body.Close()
			return errWatchBroke
		}
		if err == nil {
			s.health.watching()
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		s.health.failed(err)
		s.noteRefusal(ctx, "watch", err)
		if !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err) && !apierrors.IsTooManyRequests(err) {
			return fmt.Errorf("%w: %s", errWatchBroke, err.Error())
		}
		if !pause.For(ctx, backoff.Step()) {
			return ctx.Err()
		}
	}
}

func (s *stream) run(ctx context.Context) {
	defer close(s.events)
	defer s.body.Close()
	send := func(event watch.Event) bool {
		select {
		case s.events <- event:
			return true
		case <-ctx.Done():
			return false
		}
	}
	fail := func(err error) {
		if !s.listing {
			s.health.failed(err)
		}
		send(watch.Event{Type: watch.Error, Object: &metav1.Status{Status: metav1.StatusFailure, Message: err.Error()}})
	}
	var raw metav1.WatchEvent
	for next := eventReader(s.body); ; {
		raw.Type, raw.Object.Raw = "", raw.Object.Raw[:0] // no decoded object points into it
		if err := next(&raw); err != nil {
			switch {
			case ctx.Err() != nil:
			case s.listing:
				if !s.streamWasCut.Swap(true) { // twice in a row, something on the way does not let it through
					s.listFailed(err)
				}
				fail(err)
			case !errors.Is(err, io.EOF):
				fail(err)
			case time.Now().After(s.expires):
				s.health.watchAlive()
			}
			return
		}
		event, err := s.decodeEvent(raw)
		if err != nil {
			if s.listing {
				s.listFailed(err)
			}
			fail(err)
			return
		}
		if s.listing {
			s.health.resetSilence()
		} else {
			s.health.watchAlive()
		}
		if !send(event) {
			return
		}
		if s.listing && endsList(event) {
			// This request has no timeout, so hand over to one that has. The
			// Reflector would take a watch that ends with no event for a failure.
			s.streamWasCut.Store(false)
			send(event)
			return
		}
	}
}

func (s *stream) decodeEvent(raw metav1.WatchEvent) (watch.Event, error) {
	event := watch.Event{Type: watch.EventType(raw.Type)}
	var err error
	switch event.Type {
	case watch.Added, watch.Modified:
		if event.Object, err = s.decode(raw.Object.Raw); err == nil {
			event.Object = s.consume(event.Object)
		}
	case watch.Deleted, watch.Bookmark:
		event.Object, err = s.decode(raw.Object.Raw)
	case watch.Error:
		var status runtime.Object
		if status, _, err = s.api.decoder.Decode(raw.Object.Raw, nil, &metav1.Status{}); err == nil {
			err = apierrors.FromObject(status)
		}
	default:
		err = fmt.Errorf("unknown watch event %q", raw.Type)
	}
	return event, err
}

func endsList(event watch.Event) bool {
	obj, err := meta.Accessor(event.Object)
	return err == nil && event.Type == watch.Bookmark && obj.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true"
}
