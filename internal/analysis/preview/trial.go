package preview

import (
	"context"
	"slices"

	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Trial is a copy of a mesh, to which changes are made one after another.
type Trial struct {
	gen     *pushgen.Generator
	builder *reach.Builder
	facts   []fact.Change
	mesh    *reach.Mesh
}

// NewTrial builds the mesh of some facts, which it keeps and reorders.
func NewTrial(ctx context.Context, facts []fact.Change, opts pushgen.Options) (*Trial, error) {
	opts.ListRebuilt = false
	t := &Trial{gen: pushgen.New(opts), builder: reach.NewBuilder(opts), facts: facts}
	if err := t.gen.Load(ctx, facts, t.builder.Update); err != nil {
		return nil, err
	}
	t.mesh = t.builder.Mesh(facts, reach.Intended)
	return t, nil
}

// Between is one Step of a new Trial.
func Between(ctx context.Context, facts, changes []fact.Change, opts pushgen.Options) (*ambitv1.PreviewResponse, error) {
	t, err := NewTrial(ctx, facts, opts)
	if err != nil {
		return nil, err
	}
	return t.Step(ctx, changes)
}

// Step makes some changes, at most one for each key, and returns what they touch and the access
// that they move. It lists no objects or findings. Its error is that of ctx.
func (t *Trial) Step(ctx context.Context, changes []fact.Change) (*ambitv1.PreviewResponse, error) {
	replaced := map[fact.Key]bool{}
	for _, c := range changes {
		replaced[c.Key] = true
	}
	facts := slices.DeleteFunc(t.facts, func(c fact.Change) bool { return replaced[c.Key] })
	for _, c := range changes {
		if c.Fact != nil {
			facts = append(facts, c)
		}
	}
	before := t.mesh
	t.apply(changes, facts)
	return compare(ctx, before, t.mesh)
}

// apply takes the facts as they are after the changes too.
func (t *Trial) apply(changes, facts []fact.Change) {
	t.gen.Stream(changes, t.builder.Update)
	t.facts, t.mesh = facts, t.builder.Mesh(facts, reach.Intended)
}

func compare(ctx context.Context, before, after *reach.Mesh) (*ambitv1.PreviewResponse, error) {
	out, pairs := &ambitv1.PreviewResponse{}, pairUp(before, after)
	listTouched(out, before, after, pairs)
	newComparison(before, after, pairs, reach.NewWork(ctx)).addTo(out)
	return out, ctx.Err()
}
