package controllers

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

var ownTypes = []string{pushgen.ZtunnelAccepted, pushgen.WaypointAccepted, pushgen.WaypointBound, pushgen.WaypointMissing, pushgen.VisibilityApplied}

// fieldManager returns istiod's, so that either program can clear what the other wrote.
func fieldManager(kind fact.Kind, conditions []fact.StatusCondition) string {
	switch {
	case kind == fact.KindWorkloadEntry:
		return "istio-ambient-workloadentry"
	case kind != fact.KindAuthorizationPolicy:
		return "istio-ambient-service"
	case conditions[0].Type == pushgen.WaypointAccepted:
		return "istio-ambient-waypoint-policy"
	default:
		return "istio-ambient-ztunnel-policy"
	}
}

// wanted returns the conditions for a version of an object, and whether it has others.
func (c *Controllers) wanted(key fact.Key, s *fact.Status) (want []fact.StatusCondition, differ bool) {
	want, ours := c.mesh.Conditions(key)
	if !ours || s.Err != nil && key.Kind != fact.KindAuthorizationPolicy {
		return nil, false
	}
	if key.Kind == fact.KindAuthorizationPolicy {
		if want[0].ObservedGeneration = s.Generation; s.Err != nil {
			want[0].Status, want[0].Reason = metav1.ConditionFalse, "UnsupportedValue"
			want[0].Message = fmt.Sprintf("It cannot be read, so its last good version or a stand-in is in force: %.1000v", s.Err)
		}
	}
	has := slices.DeleteFunc(slices.Clone(s.Conditions), func(c fact.StatusCondition) bool { return !slices.Contains(ownTypes, c.Type) })
	return want, len(has) != len(want) || slices.ContainsFunc(want, func(c fact.StatusCondition) bool { return !slices.Contains(has, c) })
}

// A timedCondition is an item of status.conditions.
type timedCondition struct {
	fact.StatusCondition
	LastTransitionTime metav1.Time `json:"lastTransitionTime"`
}

type conditionsPatch = statusPatch[struct {
	Conditions []json.RawMessage `json:"conditions"`
}]

func (c *Controllers) syncConditions(ctx context.Context, t *term, key fact.Key) error {
	s := c.status(key)
	if s == nil {
		return nil
	}
	if _, differ := c.wanted(key, s); !differ {
		return nil
	}
	// The mesh may not have taken in this version yet.
	if err := c.mesh.Confirm(ctx, t.began); err != nil {
		return err
	}
	want, differ := c.wanted(key, s)
	if !differ {
		return nil
	}
	// It is read again for what a Status lacks: times, and the other fields of others' conditions.
	patch, err := kubeapi.Get[conditionsPatch](ctx, c.api, statusPath(key, s))
	if err != nil || patch.Metadata.ResourceVersion != s.ResourceVersion { // the watch will bring a newer one
		return err
	}
	kind := kinds.Named(key.Kind)
	list, changed := merge(patch.Status.Conditions, want, kind.IsCRD())
	if !changed {
		return nil
	}
	patch.APIVersion, patch.Kind = schema.GroupVersion{Group: kind.Group, Version: s.Version}.String(), key.Kind
	patch.Status.Conditions = list
	body, _ := json.Marshal(patch) // strings, and JSON that has been decoded
	return t.write(ctx, func() error { return kubeapi.Apply(ctx, c.api, statusPath(key, s), fieldManager(key.Kind, want), body) })
}

// merge returns the list to apply, and whether that changes anything. Istio's CRDs take the list
// whole, so there it must have the conditions of other writers too.
func merge(old []json.RawMessage, want []fact.StatusCondition, whole bool) (list []json.RawMessage, changed bool) {
	list = []json.RawMessage{}
	had := map[string]timedCondition{}
	for _, raw := range old {
		var c struct {
			timedCondition
			ObservedGeneration json.Number `json:"observedGeneration"` // istiod writes a string
		}
		_ = json.Unmarshal(raw, &c) // a field that does not fit stays empty, and is written anew if it is ours
		if slices.Contains(ownTypes, c.Type) {
			_, repeated := had[c.Type]
			c.StatusCondition.ObservedGeneration, _ = c.ObservedGeneration.Int64()
			had[c.Type], changed = c.timedCondition, changed || repeated
		} else if whole {
			list = append(list, raw)
		}
	}
	for _, c := range want {
		next := timedCondition{c, had[c.Type].LastTransitionTime}
		if had[c.Type].Status != c.Status || next.LastTransitionTime.IsZero() {
			next.LastTransitionTime = metav1.Now()
		}
		raw, _ := json.Marshal(next) // strings, a number and a time
		list, changed = append(list, raw), changed || had[c.Type].StatusCondition != c
	}
	return list, changed || len(had) != len(want)
}
