package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/agent/internal/state"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// saved is what a pod's record was last made from. It is zero if there is none.
type saved struct {
	want       *ambitv1.Enrollment
	annotation string
	sandbox    state.Sandbox
	sidecar    *ambitv1.SidecarRedirect
}

// save keeps the record current. Without it a later agent still finds the pod,
// through the server and /proc, so a failure stops nothing.
func (p *pod) save() {
	var now saved
	if p.box != nil {
		now = saved{p.want, p.annotation(), p.box.Sandbox, p.box.sidecar}
	}
	if now == p.saved {
		return
	}
	if err := p.write(now); err != nil {
		p.r.Log.Warn("cannot record a pod", "namespace", p.want.GetNamespace(), "pod", p.want.GetName(), "error", err)
		return
	}
	p.saved = now
}

func (p *pod) write(s saved) (err error) {
	if s.want == nil {
		return p.r.Store.RemovePod(p.uid)
	}
	record, e := state.Pod{UID: p.uid, Sandbox: s.sandbox}, proto.CloneOf(s.want)
	e.Redirection = s.annotation
	if record.Enrollment, err = protojson.Marshal(e); err == nil && s.sidecar != nil {
		record.Sidecar, err = protojson.Marshal(s.sidecar)
	}
	if err != nil {
		return err
	}
	return p.r.Store.SavePod(record)
}

// recall runs before anything else does.
func (r *Reconciler) recall() {
	names, outsideErr := r.Store.Outside()
	for _, name := range names {
		p := r.pod(name.UID)
		p.wasOutside = true
		p.want = &ambitv1.Enrollment{Uid: name.UID, Namespace: name.Namespace, Name: name.Name, Reason: "it was last known to be outside the mesh"}
	}
	records, podsErr := r.Store.Pods()
	errs := []error{outsideErr, podsErr}
	decode := protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal
	for _, record := range records {
		e, b := &ambitv1.Enrollment{}, &box{Sandbox: record.Sandbox}
		err := decode(record.Enrollment, e)
		if err == nil && record.Sidecar != nil {
			b.sidecar = &ambitv1.SidecarRedirect{}
			err = decode(record.Sidecar, b.sidecar)
		}
		if err != nil {
			errs = append(errs, err, r.Store.RemovePod(record.UID))
			continue
		}
		p := r.pod(record.UID)
		// The list is flushed to disk and a record is not, so an earlier boot's adds nothing to it.
		if e.GetMode() == none && !p.wasOutside && b.Boot != r.boot {
			e = nil
		}
		if b.Captured {
			b.applied = e.GetAmbient()
		}
		p.want, p.box, p.saved = e, b, saved{e, e.GetRedirection(), b.Sandbox, b.sidecar}
	}
	for _, p := range r.pods {
		p.view = view{want: p.want, outcome: outcome{detail: "it has not been examined yet"}}
		if p.box != nil {
			p.view.sandbox = p.box.Sandbox
		}
	}
	if err := errors.Join(errs...); err != nil {
		r.Log.Warn("ignoring records that cannot be read", "error", err)
	}
}

// outsideRecord is the list of the pods that may start while the agent is down.
type outsideRecord struct {
	changed chan struct{}

	mu sync.Mutex
	// saved is nil until it has been written.
	saved []state.Name
}

func isOutside(e *ambitv1.Enrollment) bool {
	return e != nil && e.GetMode() == none && !e.GetHostNetwork()
}

func (r *Reconciler) keepOutside(ctx context.Context) {
	for {
		select {
		case <-r.outside.changed:
			r.saveOutside()
		case <-ctx.Done():
			return
		}
	}
}

func (r *Reconciler) saveOutside() {
	r.outside.mu.Lock()
	defer r.outside.mu.Unlock()
	names := []state.Name{}
	r.mu.Lock()
	for _, p := range r.pods {
		if e := p.view.want; isOutside(e) && p.offer.GetMode() == none {
			names = append(names, state.Name{UID: p.uid, Namespace: e.GetNamespace(), Name: e.GetName()})
		}
	}
	r.mu.Unlock()
	slices.SortFunc(names, func(a, b state.Name) int { return cmp.Compare(a.UID, b.UID) })
	if r.outside.saved != nil && slices.Equal(names, r.outside.saved) {
		return
	}
	if err := r.Store.SaveOutside(names); err != nil {
		r.Log.Warn("cannot record the pods outside the mesh, so they will wait if the agent is down", "error", err)
		names = nil
	}
	r.outside.saved = names
}
