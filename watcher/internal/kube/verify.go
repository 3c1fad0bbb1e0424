package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/watcher/internal/slim"
)

const (
	// A kind's metadata is listed only after its watch has been quiet for this long
	// for each of its objects. That bounds what such lists cost the API server, and
	// gives the watch of a large kind the time to prove itself.
	quietToConfirm = 200 * time.Microsecond
	quietToAudit   = 10 * time.Millisecond
	// auditInterval is how often a kind is checked when no client asks for it.
	auditInterval = 10 * time.Second
	// catchUpTimeout is how long a watch may take to deliver what a list has shown.
	catchUpTimeout = 3 * time.Second
	// maxCatchUps is how many of those a watch is given while it advances.
	maxCatchUps = 5

	// acceptMetadata asks for no more than metadata, and takes whole objects otherwise.
	acceptMetadata = runtime.ContentTypeProtobuf + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, " +
		runtime.ContentTypeJSON + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, " + runtime.ContentTypeJSON
)

var (
	errBehind   = errors.New("the watch is behind the API server")
	errUnlisted = errors.New("the watch broke off, and no list has succeeded since")
	errRestored = errors.New("the API server's resource version has gone back, as after a restore of etcd")
)

// confirm returns nil once the kind's facts are at least as new as the cluster was at the call.
//
// A list of one object gives the cluster's resource version, and a watch that passes
// it is proof enough. The watch of a quiet kind never does, and cannot be told from
// one that is held back, so there the names and versions of all objects are compared.
func (f *feed) confirm(ctx context.Context) error {
	at := f.position.standing()
	if at.path == "" {
		return f.confirmNoCRD(ctx)
	}
	target, err := f.probe(ctx, at)
	if err != nil {
		return err
	}
	// A list is under way or due, and a second one would only slow it down.
	if !poll(ctx, catchUpTimeout, func() bool { at = f.position.standing(); return at.valid }) {
		return errUnlisted
	}
	quiet := time.Until(at.moved.Add(time.Duration(at.objects) * quietToConfirm))
	if poll(ctx, quiet, func() bool { return f.position.reached(target) }) {
		return nil
	}
	return f.compare(ctx, at.path, target)
}

// audit checks the kind until ctx ends. So a lost permission is noticed, and a watch that
// withholds events, or waits at a version that a restore took away, is replaced. A kind that
// cannot be checked starts a confirmation, whose failure shows the replica to be unwell.
func (f *feed) audit(ctx context.Context, c *confirmer) {
	for wait := auditInterval; pause.For(ctx, wait); {
		at := f.position.standing()
		if wait = auditInterval; !at.valid && at.path != "" {
			c.after(time.Now())
		}
		if !at.valid || at.path == "" {
			continue
		}
		target, err := f.probe(ctx, at)
		if err == nil && time.Since(at.moved) > max(auditInterval/2, time.Duration(at.objects)*quietToAudit) {
			err = f.compare(ctx, at.path, target)
		}
		if apierrors.IsForbidden(err) {
			wait = pollInterval // a refusal is believed only when it is repeated
		}
		if err != nil {
			f.opts.Log.Debug("cannot check a kind", "resource", f.kind.String(), "error", err)
			c.after(time.Now())
		}
	}
}

func (f *feed) confirmNoCRD(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	// The feed has sat out any doubt already.
	finder := crdFinder{kind: f.kind, api: f.api, missingSince: time.Now().Add(-doubtPeriod)}
	switch _, err := finder.find(ctx); {
	case errors.Is(err, errNoCRD):
		return nil
	case err != nil:
		return err
	default:
		return errors.New("the CRD is new, and its objects have not been listed yet")
	}
}

// probe returns the cluster's resource version. at must be from before the call.
func (f *feed) probe(ctx context.Context, at standing) (uint64, error) {
	page, err := f.metadata(ctx, probeTimeout, at.path, "1", "")
	if err != nil {
		return 0, err
	}
	version := parseVersion(page.ResourceVersion)
	if at.valid && version < at.version {
		f.relist(errRestored)
	}
	return version, nil
}

// compare returns nil once the watch has reached target, or the facts are those of a
// list. A watch that does neither and stands still is replaced.
func (f *feed) compare(ctx context.Context, path string, target uint64) error {
	var version, digest uint64
	for next := ""; version == 0 || next != ""; {
		if f.position.reached(target) {
			return nil
		}
		page, err := f.metadata(ctx, metadataTimeout, path, pageSize, next)
		f.position.locked(func() { f.position.moved = time.Now() }) // a list that fails is paced too
		if err != nil {
			return err
		}
		for i := range page.Items {
			_, mark := markOf(&page.Items[i])
			digest += mark
		}
		version, next = parseVersion(page.ResourceVersion), page.Continue
	}
	before := f.position.standing()
	for last, waits := before, 0; waits < maxCatchUps; waits++ {
		if poll(ctx, catchUpTimeout, func() bool { return f.position.reached(target) || f.position.adopt(version, digest) }) {
			return nil
		}
		now := f.position.standing()
		if now.version == last.version {
			break
		}
		last = now
	}
	// A list that is under way is given longer, though its objects have just been read in less.
	if (before.valid || f.state.silence() > metadataTimeout) && ctx.Err() == nil && f.position.standing().moved.Equal(before.moved) {
		f.relist(errBehind)
		if poll(ctx, catchUpTimeout, func() bool { return f.position.reached(target) }) {
			return nil
		}
	}
	return errBehind
}

// relist abandons the watch, and what it has shown.
func (f *feed) relist(why error) {
	f.opts.Log.Warn("listing a kind again", "resource", f.kind.String(), "reason", why)
	f.position.invalidate()
	f.distrustWatch.Store(true)
	f.state.progressed()
	f.state.abandon()
}

// metadata reads one page of a consistent list.
func (f *feed) metadata(ctx context.Context, timeout time.Duration, path, limit, next string) (*metav1.PartialObjectMetadataList, error) {
	req := (&listWatch{feed: f, path: path}).request().SetHeader("Accept", acceptMetadata).Param("limit", limit)
	if next != "" {
		req.Param("continue", next)
	}
	body, err := fetch(ctx, timeout, req)
	if err != nil {
		f.noteRefusal(ctx, "list", err)
		return nil, err
	}
	f.state.allowed("list")
	page := &metav1.PartialObjectMetadataList{}
	if slim.IsProtobuf(body) {
		var envelope runtime.Unknown
		if _, _, err = f.api.decoder.Decode(body, nil, &envelope); err == nil {
			err = page.Unmarshal(envelope.Raw)
		}
	} else {
		err = json.Unmarshal(body, page)
	}
	if err == nil && parseVersion(page.ResourceVersion) == 0 {
		err = fmt.Errorf("the list has the resource version %.32q, which is not a number", page.ResourceVersion)
	}
	return page, err
}

// poll reports whether done became true within limit. It asks at least once.
func poll(ctx context.Context, limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); !done(); {
		if time.Now().After(deadline) || !pause.For(ctx, 5*time.Millisecond) {
			return false
		}
	}
	return true
}
