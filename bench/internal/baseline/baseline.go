// Package baseline is what ambit would be on go-control-plane's stock delta
// server and LinearCache: the same watcher and pushgen, and the full view for all.
package baseline

import (
	"context"
	"errors"
	"math"
	"net"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	stockcache "github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	stockserver "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/bench/internal/plan"
	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher"
)

// flowWindow is static, as ambit's is, so that an ACK does not cost a ping.
const flowWindow = 1 << 20

// Serve serves a cluster's addresses and policies until ctx ends. It accepts
// connections once it has the whole cluster.
func Serve(ctx context.Context, cluster *rest.Config, listener net.Listener) error {
	w, err := watcher.NewKubernetes(cluster, watcher.Options{})
	if err != nil {
		return err
	}
	mux := &stockcache.MuxCache{
		Classify:      (*stockcache.Request).GetTypeUrl,
		ClassifyDelta: (*stockcache.DeltaRequest).GetTypeUrl,
		Caches:        map[string]stockcache.Cache{},
	}
	var tables []*table
	for _, t := range []cache.Type{cache.Authorization, cache.Address} {
		linear := stockcache.NewLinearCache(t.URL())
		mux.Caches[t.URL()], tables = linear, append(tables, &table{t, linear, map[string]string{}})
	}
	server := grpc.NewServer(grpc.MaxRecvMsgSize(math.MaxInt32), grpc.StaticStreamWindowSize(flowWindow), grpc.StaticConnWindowSize(flowWindow))
	defer server.Stop()
	discovery.RegisterAggregatedDiscoveryServiceServer(server, stockserver.NewServer(ctx, mux, nil))

	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	gen, serving := pushgen.New(pushgen.Options{Enrollment: enroll.DefaultConfig()}), false
	err = w.Run(running, func(batch watcher.Batch) {
		changes := gen.Apply(batch.Changes).Changes
		for _, t := range tables {
			if err := t.update(changes); err != nil {
				fail(err)
			}
		}
		if !serving {
			serving = true
			go func() { fail(server.Serve(listener)) }()
		}
	})
	if ctx.Err() != nil {
		return nil
	}
	return errors.Join(err, context.Cause(running))
}

// A table feeds one LinearCache. It spares it what has not changed, since each
// update has the cache scan every resource for every client.
type table struct {
	typ      cache.Type
	linear   *stockcache.LinearCache
	versions map[string]string
}

func (t *table) update(changes []cache.Change) error {
	updated, removed := map[string]types.Resource{}, []string(nil)
	for _, c := range changes {
		switch {
		case c.Type != t.typ:
		case c.Resource == nil || isNodeLocal(c):
			if t.versions[c.Name] != "" {
				delete(t.versions, c.Name)
				removed = append(removed, c.Name)
			}
		case t.versions[c.Name] != c.Resource.Version():
			// Unknown fields encode as they are, so the cache need not encode the body again.
			encoded := new(emptypb.Empty)
			encoded.ProtoReflect().SetUnknown(c.Resource.Body())
			t.versions[c.Name], updated[c.Name] = c.Resource.Version(), encoded
		}
	}
	if len(updated)+len(removed) == 0 {
		return nil
	}
	return t.linear.UpdateResources(updated, removed)
}

func isNodeLocal(c cache.Change) bool {
	var address workload.Address
	return c.Type == cache.Address && proto.Unmarshal(c.Resource.Body(), &address) == nil && plan.IsNodeLocal(address.GetWorkload())
}
