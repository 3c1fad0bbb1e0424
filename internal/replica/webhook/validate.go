package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/ambit-mesh/ambit/internal/analysis/invalid"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

func (w *Webhook) validate(ctx context.Context, req *admissionv1.AdmissionRequest, a *answer) error {
	k := kinds.Named(fact.Kind(req.Kind.Kind))
	if k == nil || !k.IsIstio() || k.Group != req.Kind.Group {
		return nil
	}
	if err := w.trials.take(ctx); err != nil {
		return err
	}
	defer w.trials.release()
	r, err := w.parts.Watcher.Read(k, req.Object.Raw)
	if err != nil {
		return fmt.Errorf("the object is not a %s: %.300w", k.Name, err)
	} else if r.Foreign {
		return nil // that revision may know fields which ambit does not
	}

	// What is stored must stay open to labels and finalizers, however wrong it is.
	keepsSpec := func() bool { return req.Operation == admissionv1.Update && sameSpec(req.Object.Raw, req.OldObject.Raw) }
	mistakes := mistakesOf(r)
	if len(mistakes) > 0 && keepsSpec() {
		old, err := w.parts.Watcher.Read(k, req.OldObject.Raw)
		if err != nil || old.Unreadable != nil {
			return nil
		}
		had := mistakesOf(old)
		mistakes = slices.DeleteFunc(mistakes, func(m string) bool { return slices.Contains(had, m) })
	}
	if len(mistakes) > 0 {
		a.refuse(fmt.Sprintf("%s is invalid: %s", r.Key, strings.Join(mistakes, "; ")))
		return nil
	}

	if !w.parts.Ready() {
		a.note(Unready)
		return nil
	}
	verdict := w.parts.Trial(r.Change).Run()
	if verdict.OverBudget != "" && !keepsSpec() {
		a.refuse(fmt.Sprintf("%s is too large. %s", r.Key, verdict.OverBudget))
	} else if r.Object.GetDeletionTimestamp() == nil {
		a.warn(append(r.Findings, verdict.Findings...))
	}
	return nil
}

func mistakesOf(r watcher.Reading) []string {
	if r.Unreadable != nil {
		return []string{fmt.Sprintf("ambit cannot read it: %.500v", r.Unreadable)}
	}
	return invalid.Mistakes(r.Object)
}

func sameSpec(a, b []byte) bool {
	var x, y struct {
		Spec any `json:"spec"`
	}
	return json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}
