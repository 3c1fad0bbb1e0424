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

func (v view) apply(result pushgen.Result) view {
	for _, c := range result.Changes {
		if k := (key{c.Type, c.Name}); c.Resource == nil {
			delete(v, k)
		} else if c.Type != cache.Enrollment {
			v[k] = c.Resource.Body()
		}
	}
	return v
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

// Find returns the departures from the istiod of a minor version, or from the newest for 0.
func Find(ctx context.Context, minor uint32, live []fact.Change, reader fact.Reader, opts pushgen.Options) (*ambitv1.DeparturesResponse, error) {
	ours := view{}.apply(pushgen.New(opts).Apply(live))
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	opts.MatchIstiod = true
	read := slices.DeleteFunc(slices.Clone(live), func(c fact.Change) bool { return !reader.IstiodReads(c.Fact) })
	gen := pushgen.New(opts)
	newest := view{}.apply(gen.Apply(read))

	out, theirs, old := &ambitv1.DeparturesResponse{}, newest, release(cmp.Or(minor, newestRelease))
	if old < newestRelease {
		theirs = maps.Clone(newest).apply(gen.Apply(old.facts(read)))
		if old < 29 {
			out.ContestedServices = gen.ContestedServices()
		}
	}
	keys := maps.Clone(ours)
	maps.Copy(keys, theirs)
	for k := range keys {
		strict := !bytes.Equal(ours[k], newest[k])
		if !strict && old >= newestRelease {
			continue
		}
		mine, istiod := ours.message(k), theirs.message(k)
		if old.rewrite(istiod, theirs, gen); proto.Equal(mine, istiod) {
			continue
		}
		out.Departures = append(out.Departures, &ambitv1.Departure{Name: k.name, Ambit: pack(mine), Istiod: pack(istiod), StrictPolicy: strict})
	}
	return out, ctx.Err()
}

// pack returns nil for nil.
func pack(m proto.Message) *anypb.Any {
	packed, _ := anypb.New(m) // any other message here has been encoded before
	return packed
}
