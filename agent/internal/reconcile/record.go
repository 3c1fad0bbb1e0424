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
	desired    *ambitv1.Enrollment
	annotation string
	sandbox    state.Sandbox
	sidecar    *ambitv1.SidecarRedirect
}

// save keeps the record current. Without it a later agent still finds the pod,
// through the server and /proc, so a failure stops nothing.
func (p *pod) save() {
	var now saved
	if p.sandbox != nil {
		now = saved{p.desired, p.annotation(), p.sandbox.Sandbox, p.sandbox.sidecar}
	}
	if now == p.saved || p.recordErr != nil {
		return
	}
	if err := p.write(now); err != nil {
		p.r.Log.Warn("cannot record a pod", "namespace", p.desired.GetNamespace(), "pod", p.desired.GetName(), "error", err)
		return
	}
	p.saved = now
}

func (p *pod) write(s saved) (err error) {
	if s.desired == nil {
		return p.r.Store.RemovePod(p.uid)
	}
	record, e := state.Pod{UID: p.uid, Sandbox: s.sandbox}, proto.CloneOf(s.desired)
	if e.Redirection = s.annotation; e.GetRedirect() == nil && p.sandbox.applied != nil {
		e.Redirect = &ambitv1.Enrollment_Ambient{Ambient: p.sandbox.applied} // it is leaving the mesh
	}
	if record.Enrollment, err = protojson.Marshal(e); err == nil && s.sidecar != nil {
		record.Sidecar, err = protojson.Marshal(s.sidecar)
	}
	if err != nil {
		return err
	}
	return p.r.Store.SavePod(record)
}

// loadRecords creates the pods that an earlier agent knew, before any goroutine starts.
func (r *Reconciler) loadRecords() {
	names, outsideErr := r.Store.Outside()
	r.outside.unreadable = outsideErr != nil
	for _, name := range names {
		p := r.pod(name.UID)
		p.wasOutside, p.verified = true, true
		p.desired = &ambitv1.Enrollment{Uid: name.UID, Namespace: name.Namespace, Name: name.Name, Reason: "it was last known to be outside the mesh"}
	}
	uids, listErr := r.Store.Recorded()
	errs := []error{listErr}
	for _, p := range r.pods {
		p.recordErr = listErr
	}
	for _, uid := range uids {
		p := r.pod(uid)
		p.recordErr = p.loadRecord()
		errs = append(errs, p.recordErr)
	}
	for _, p := range r.pods {
		p.summary = summary{desired: p.desired, unverified: p.unverified(), result: result{detail: "it has not been examined yet"}}
		if p.sandbox != nil {
			p.summary.sandbox = p.sandbox.Sandbox
		}
	}
	r.recordsErr = errors.Join(errs...)
	if err := errors.Join(outsideErr, r.recordsErr); err != nil {
		r.Log.Warn("ignoring records that cannot be read", "error", err)
	}
}

// loadRecord reads the pod's record. What this process has learnt meanwhile takes precedence.
func (p *pod) loadRecord() error {
	record, err := p.r.Store.Pod(p.uid)
	if record == nil {
		return err
	}
	e, sb := &ambitv1.Enrollment{}, &podSandbox{Sandbox: record.Sandbox}
	decode := protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal
	if err = decode(record.Enrollment, e); err == nil && record.Sidecar != nil {
		sb.sidecar = &ambitv1.SidecarRedirect{}
		err = decode(record.Sidecar, sb.sidecar)
	}
	if err != nil {
		return fmt.Errorf("read the record of pod %s: %w", p.uid, err)
	}
	p.saved = saved{e, e.GetRedirection(), sb.Sandbox, sb.sidecar}
	if sb.Captured {
		sb.applied = e.GetAmbient()
	}
	if p.sandbox == nil || !p.sandbox.Captured && p.sandbox.ContainerID == "" {
		p.sandbox.release()
		p.sandbox = sb
	}
	// The list of pods outside the mesh is flushed to disk and a record is not, so after a
	// reboot only the list is trusted to say NONE. Only the list's pods count as verified.
	if p.onlyFromRecord() && (e.GetMode() != none || p.wasOutside || sb.Boot == p.r.Kernel.BootID()) {
		p.desired, p.verified = e, e.GetMode() != none || p.wasOutside
	}
	return nil
}

// retryRecord reads a record that could not be read before.
func (p *pod) retryRecord() {
	if p.recordErr != nil {
		p.recordErr = p.loadRecord()
	}
}

// hasProcess reports whether the pod runs on the node. It is true when in doubt.
func (p *pod) hasProcess() bool {
	ns, err := p.find(nil)
	if err == nil {
		ns.Close()
	}
	return !errors.Is(err, sandbox.ErrNotFound)
}

// keepIfUnreadable leaves a running pod as it is if only its unreadable record could say
// what it should have: it is unknown otherwise, or its rules may be a sidecar's.
func (p *pod) keepIfUnreadable() (_ result, kept bool) {
	switch {
	case p.recordErr == nil:
		return result{}, false
	case p.desired == nil:
		p.zdsUID = p.uid
		return result{err: p.r.ZDS.Set(zds.Pod{UID: p.uid}, nil)}, true
	case p.desired.GetMode() == ambient, p.desired.GetHostNetwork(), p.annotation() != "", !p.leaving.unannotated.IsZero():
		return result{}, false
	}
	if err := p.locate(); err != nil || p.sandbox == nil || p.sandbox.Captured || p.sandbox.starting {
		return result{}, false
	}
	applied, err := p.sandbox.netns.Applied()
	if applied {
		p.warn("RecordUnreadable", fmt.Sprintf("The pod keeps its capture rules, which cannot be checked: %v", p.recordErr))
	}
	return result{state: captured, detail: "its rules stay as they are: " + p.recordErr.Error(), err: err}, applied || err != nil
}
