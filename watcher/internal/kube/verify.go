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
func (inf *informer) confirm(ctx context.Context) error {
	at := inf.position.snapshot()
	if at.path == "" && inf.optional {
		return nil
	} else if at.path == "" {
		return inf.confirmNoCRD(ctx)
	}
	target, err := inf.probe(ctx, at)
	if err != nil {
		return err
	}
	// A list is under way or due, and a second one would only slow it down.
	if !poll(ctx, catchUpTimeout, func() bool { at = inf.position.snapshot(); return at.valid }) {
		return errUnlisted
	}
	quiet := time.Until(at.moved.Add(time.Duration(at.objects) * quietToConfirm))
	if poll(ctx, quiet, func() bool { return inf.position.reached(target) }) {
		return nil
	}
	return inf.compare(ctx, at.path, target)
}

// audit checks the kind until ctx ends. So a lost permission is noticed, and a watch that
// withholds events, or waits at a version that a restore took away, is replaced. A kind that
// cannot be checked starts a confirmation, whose failure hashes the replica as unconfirmed.
func (inf *informer) audit(ctx context.Context, c *confirmer) {
	for wait := auditInterval; pause.For(ctx, wait); {
		at := inf.position.snapshot()
		if wait = auditInterval; !at.valid && at.path != "" {
			c.after(time.Now())
		}
		if !at.valid || at.path == "" {
			continue
		}
		target, err := inf.probe(ctx, at)
		if err == nil && time.Since(at.moved) > max(auditInterval/2, time.Duration(at.objects)*quietToAudit) {
			err = inf.compare(ctx, at.path, target)
		}
		if apierrors.IsForbidden(err) {
			wait = pollInterval // a refusal counts only when it is repeated
		}
		if err != nil {
			inf.opts.Log.Debug("cannot check a kind", "resource", inf.kind.String(), "error", err)
			c.after(time.Now())
		}
	}
}

func (inf *informer) confirmNoCRD(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	// The informer has waited out gracePeriod already.
	finder := crdFinder{kind: inf.kind, api: inf.api, missingSince: time.Now().Add(-gracePeriod)}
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
func (inf *informer) probe(ctx context.Context, at snapshot) (uint64, error) {
	page, err := inf.metadata(ctx, probeTimeout, at.path, "1", "")
	if err != nil {
		return 0, err
	}
	version := parseVersion(page.ResourceVersion)
	if at.valid && version < at.version {
		inf.relist(errRestored)
	}
	return version, nil
}

// compare returns nil once the watch has reached target, or the facts are those of a
// list. A watch that does neither and stands still is replaced.
func (inf *informer) compare(ctx context.Context, path string, target uint64) error {
	var version, digest uint64
	for next := ""; version == 0 || next != ""; {
		if inf.position.reached(target) {
			return nil
		}
		page, err := inf.metadata(ctx, metadataTimeout, path, pageSize, next)
		inf.position.locked(func() { inf.position.moved = time.Now() }) // a list that fails is paced too
		if err != nil {
			return err
		}
		for i := range page.Items {
			_, hash := hashesOf(&page.Items[i])
			digest += hash
		}
		version, next = parseVersion(page.ResourceVersion), page.Continue
	}
	before := inf.position.snapshot()
	for last, waits := before, 0; waits < maxCatchUps; waits++ {
		if poll(ctx, catchUpTimeout, func() bool { return inf.position.reached(target) || inf.position.advanceTo(version, digest) }) {
			return nil
		}
		now := inf.position.snapshot()
		if now.version == last.version {
			break
		}
		last = now
	}
	// A list that is under way is given longer, though its objects have just been read in less.
	if (before.valid || inf.health.silence() > metadataTimeout) && ctx.Err() == nil && inf.position.snapshot().moved.Equal(before.moved) {
		inf.relist(errBehind)
		if poll(ctx, catchUpTimeout, func() bool { return inf.position.reached(target) }) {
			return nil
		}
	}
	return errBehind
}

// relist cancels the watch, and stops trusting its position.
func (inf *informer) relist(why error) {
	inf.opts.Log.Warn("listing a kind again", "resource", inf.kind.String(), "reason", why)
	inf.position.invalidate()
	inf.forcePlainList.Store(true)
	inf.health.resetSilence()
	inf.health.cancelRequests()
}

// metadata reads one page of a consistent list.
func (inf *informer) metadata(ctx context.Context, timeout time.Duration, path, limit, next string) (*metav1.PartialObjectMetadataList, error) {
	req := (&listWatch{informer: inf, path: path}).request().SetHeader("Accept", acceptMetadata).Param("limit", limit)
	if next != "" {
		req.Param("continue", next)
	}
	body, err := fetch(ctx, timeout, req)
	if err != nil {
		inf.noteRefusal(ctx, "list", err)
		return nil, err
	}
	inf.health.allowed("list")
	page := &metav1.PartialObjectMetadataList{}
	if slim.IsProtobuf(body) {
		var envelope runtime.Unknown
		if _, _, err = inf.api.decoder.Decode(body, nil, &envelope); err == nil {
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
