// Package departures works out where istiod would serve otherwise than ambit.
//
// It builds the mesh from a copy of the facts, once as ambit serves it and once
// as istiod would, and compares the resources.
package departures

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/base/union"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

type key struct {
	typ  cache.Type
	name string
}

// A view holds the encoded resources that proxies are given.
type view map[key][]byte

// update takes in changes. A resource that is the same in like shares its bytes.
func (v view) update(changes []cache.Change, like view) {
	for _, c := range changes {
		switch k := (key{c.Type, c.Name}); {
		case c.Type == cache.Enrollment:
		case c.Resource == nil:
			delete(v, k)
		case bytes.Equal(like[k], c.Resource.Body()):
			v[k] = like[k]
		default:
			v[k] = c.Resource.Body()
		}
	}
}

// load returns the view that a new generator makes of facts, which it reorders.
func load(ctx context.Context, gen *pushgen.Generator, facts []fact.Change, like view) (view, error) {
	v := make(view, len(like))
	return v, gen.Load(ctx, facts, func(changes []cache.Change) { v.update(changes, like) })
}

// message returns a Workload, a Service or an Authorization, or nil if there is no such resource.
func (v view) message(k key) proto.Message {
	body, ok := v[k]
	if !ok {
		return nil
	}
	// pushgen has just encoded these bodies, so they decode.
	if k.typ == cache.Authorization {
		p := &security.Authorization{}
		_ = proto.Unmarshal(body, p)
		return p
	}
	var address workload.Address
	if _ = proto.Unmarshal(body, &address); address.GetWorkload() != nil {
		return address.GetWorkload()
	}
	return address.GetService()
}

// Find returns the departures from the istiod of a minor version, or from the newest for 0. It
// overwrites live. It holds one generator at a time, and one copy of each resource that is the same.
func Find(ctx context.Context, minor uint32, live []fact.Change, reader fact.Reader, opts pushgen.Options) (*ambitv1.DeparturesResponse, error) {
	ours, err := load(ctx, pushgen.New(opts), live, nil)
	if err != nil {
		return nil, err
	}
	opts.MatchIstiod = true
	read := slices.DeleteFunc(live, func(c fact.Change) bool { return !reader.IstiodReads(c.Fact) })
	gen := pushgen.New(opts)
	theirs, err := load(ctx, gen, read, ours)
	if err != nil {
		return nil, err
	}
	strict := map[key]bool{}
	for k := range union.Keys(ours, theirs) {
		if !bytes.Equal(ours[k], theirs[k]) {
			strict[k] = true
		}
	}

	out, old := &ambitv1.DeparturesResponse{}, release(cmp.Or(minor, newestRelease))
	keys := maps.Keys(strict)
	if old < newestRelease {
		theirs.update(gen.Apply(old.facts(read)).Changes, ours)
		keys = union.Keys(ours, theirs)
	}
	if old < 29 {
		out.ContestedServices = gen.ContestedServices()
	}
	ports := &targetPorts{theirs, gen, map[string]map[uint32]uint32{}}
	for k := range keys {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		mine, istiod := ours.message(k), theirs.message(k)
		if old.rewrite(istiod, ports); !proto.Equal(mine, istiod) {
			out.Departures = append(out.Departures, &ambitv1.Departure{Name: k.name, Ambit: pack(mine), Istiod: pack(istiod), StrictPolicy: strict[k]})
		}
	}
	return out, nil
}

// pack returns nil for nil.
func pack(m proto.Message) *anypb.Any {
	packed, _ := anypb.New(m) // any other message here has been encoded before
	return packed
}
