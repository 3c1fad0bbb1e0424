package reconcile

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
	"github.com/ambit-mesh/ambit/agent/internal/state"
	"github.com/ambit-mesh/ambit/agent/internal/zds"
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
	if now == p.saved || p.recordErr != nil {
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
	r.outside.unread = outsideErr != nil
	for _, name := range names {
		p := r.pod(name.UID)
		p.wasOutside, p.verified = true, true
		p.want = &ambitv1.Enrollment{Uid: name.UID, Namespace: name.Namespace, Name: name.Name, Reason: "it was last known to be outside the mesh"}
	}
	uids, listErr := r.Store.Recorded()
	errs := []error{listErr}
	for _, p := range r.pods {
		p.recordErr = listErr
	}
	for _, uid := range uids {
		p := r.pod(uid)
		p.recordErr = p.recall()
		errs = append(errs, p.recordErr)
	}
	for _, p := range r.pods {
		p.view = view{want: p.want, unverified: p.unverified(), outcome: outcome{detail: "it has not been examined yet"}}
		if p.box != nil {
			p.view.sandbox = p.box.Sandbox
		}
	}
	r.recordsErr = errors.Join(errs...)
	if err := errors.Join(outsideErr, r.recordsErr); err != nil {
		r.Log.Warn("ignoring records that cannot be read", "error", err)
	}
}

// recall reads the pod's record. What this process has learnt meanwhile takes precedence.
func (p *pod) recall() error {
	record, err := p.r.Store.Pod(p.uid)
	if record == nil {
		return err
	}
	e, b := &ambitv1.Enrollment{}, &box{Sandbox: record.Sandbox}
	decode := protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal
	if err = decode(record.Enrollment, e); err == nil && record.Sidecar != nil {
		b.sidecar = &ambitv1.SidecarRedirect{}
		err = decode(record.Sidecar, b.sidecar)
	}
	if err != nil {
		return fmt.Errorf("read the record of pod %s: %w", p.uid, err)
	}
	p.saved = saved{e, e.GetRedirection(), b.Sandbox, b.sidecar}
	if b.Captured {
		b.applied = e.GetAmbient()
	}
	if p.box == nil || !p.box.Captured && p.box.ContainerID == "" {
		p.box.release()
		p.box = b
	}
	// The list is flushed to disk and a record is not, so an earlier boot's adds nothing
	// to it. Only the list has verified pods outside the mesh.
	if p.recalled() && (e.GetMode() != none || p.wasOutside || b.Boot == p.r.Kernel.BootID()) {
		p.want, p.verified = e, e.GetMode() != none || p.wasOutside
	}
	return nil
}

// recallAgain reads a record that could not be read before.
func (p *pod) recallAgain() {
	if p.recordErr != nil {
		p.recordErr = p.recall()
	}
}

// hasProcess is true when in doubt.
func (p *pod) hasProcess() bool {
	ns, err := p.find(nil)
	if err == nil {
		ns.Close()
	}
	return !errors.Is(err, sandbox.ErrNotFound)
}

// keepUnread leaves a running pod as it is if only its unreadable record could say
// what it should have: it is unknown otherwise, or its rules may be a sidecar's.
func (p *pod) keepUnread() (_ outcome, kept bool) {
	switch {
	case p.recordErr == nil:
		return outcome{}, false
	case p.want == nil:
		p.declared = p.uid
		return outcome{err: p.r.ZDS.Set(zds.Pod{UID: p.uid}, nil)}, true
	case p.want.GetMode() == ambient, p.want.GetHostNetwork(), p.annotation() != "", !p.leaving.unannotated.IsZero():
		return outcome{}, false
	}
	if err := p.locate(); err != nil || p.box == nil || p.box.Captured || p.box.starting {
		return outcome{}, false
	}
	applied, err := p.box.netns.Applied()
	if applied {
		p.warn("RecordUnreadable", fmt.Sprintf("The pod keeps its capture rules, which cannot be checked: %v", p.recordErr))
	}
	return outcome{state: captured, detail: "its rules stay as they are: " + p.recordErr.Error(), err: err}, applied || err != nil
}
