package security_test

import (
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/server"
)

// roundRobin deals connections to the addresses that backends returns.
func (w world) roundRobin(backends func() []string) string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	w.t.Cleanup(func() { l.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // either end may go away
		to.Close()
	}
	go func() {
		for i := 0; ; i++ {
			front, err := l.Accept()
			if err != nil {
				return
			}
			addrs := backends()
			if back, err := net.Dial("tcp", addrs[i%len(addrs)]); err != nil {
				front.Close()
			} else {
				go pipe(front, back)
				go pipe(back, front)
			}
		}
	}()
	return l.Addr().String()
}

func balancing(w world) {
	const clients, leasesPath = 30, "/apis/coordination.k8s.io/v1/namespaces/" + system + "/leases"
	leases := func() []coordinationv1.Lease {
		return must(kubeapi.Get[coordinationv1.LeaseList](w.t.Context(), w.admin, leasesPath)).Items
	}
	// This is what a killed replica leaves. It is empty, and nothing may be shed for its sake.
	must(kubeapi.Create(w.t.Context(), w.admin, leasesPath, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: "dead", Labels: map[string]string{"ambit-mesh.io/balance-group": "ambit"}, Annotations: map[string]string{"ambit-mesh.io/streams.v1": "0"},
	}}))

	config := w.withFiles()
	config.Balance.Group, config.Balance.Round, config.Server.Drain = "ambit", 200*time.Millisecond, 5*time.Second
	var mu sync.Mutex
	var replicas []member
	add := func() {
		r := w.start(config)
		mu.Lock()
		defer mu.Unlock()
		replicas = append(replicas, r)
	}
	add()
	proxy := replicas[0].config(w.ztunnel, "node-1")
	proxy.Server = w.roundRobin(func() (addrs []string) {
		mu.Lock()
		defer mu.Unlock()
		for _, r := range replicas {
			addrs = append(addrs, r.TLSAddr())
		}
		return addrs
	})
	var counters []*atomic.Int32
	for range clients {
		_, drops := w.follow(proxy)
		counters = append(counters, drops)
	}
	drops := func() (n int32) {
		for _, c := range counters {
			n += c.Load()
		}
		return n
	}
	w.await("the dead replica's Lease is deleted", func() bool { l := leases(); return len(l) == 1 && l[0].Name != "dead" })
	if drops() > 0 {
		w.t.Errorf("a lone replica shed %d streams", drops())
	}

	add()
	add()
	// It is settled once every replica has been through ten rounds with nothing shed.
	rounds, seen := map[string]map[string]bool{}, int32(-1)
	xdstest.Eventually(w.t, func() error {
		if drops() != seen {
			seen = drops()
			clear(rounds)
		}
		time.Sleep(config.Balance.Round / 4)
		var counts, quiet []int
		for _, lease := range leases() {
			if rounds[lease.Name] == nil {
				rounds[lease.Name] = map[string]bool{}
			}
			rounds[lease.Name][lease.ResourceVersion] = true
			quiet = append(quiet, len(rounds[lease.Name]))
		}
		for _, r := range replicas {
			counts = append(counts, len(r.Server.Streams()))
		}
		if len(quiet) != 3 || slices.Min(quiet) < 10 || counts[0]+counts[1]+counts[2] != clients || slices.Max(counts)-slices.Min(counts) > 2 {
			return fmt.Errorf("the replicas have %v streams after %d were shed, and have been quiet for %v rounds", counts, seen, quiet)
		}
		w.t.Logf("the replicas have %v streams after %d were shed", counts, seen)
		return nil
	})

	leaving := replicas[0]
	held := len(leaving.Server.Streams())
	mu.Lock()
	replicas = replicas[1:]
	mu.Unlock()
	stream := must(discoveryv3.NewAggregatedDiscoveryServiceClient(w.dial(leaving.TLSAddr(), leaving.roots)).DeltaAggregatedResources(w.as(w.reader)))
	must(stream.Header())
	start := time.Now()
	leaving.Stop()
	if took := time.Since(start); took < time.Duration(held)*10*time.Millisecond {
		w.t.Errorf("%d streams were closed within %v", held, took)
	}
	_, err := stream.Recv()
	w.expect("shutdown", err, codes.Unavailable, "transport is closing: this replica is shutting down")
	if n := len(leases()); n > 2 {
		w.t.Errorf("%d Leases are left for two replicas", n)
	}
	w.await("every client has moved", func() bool { return len(replicas[0].Server.Streams())+len(replicas[1].Server.Streams()) == clients })

	// A client that would keep its connection is made to dial again.
	alone := w.start(w.withFiles())
	ads := discoveryv3.NewAggregatedDiscoveryServiceClient(w.dial(alone.TLSAddr(), alone.roots))
	stream = must(ads.DeltaAggregatedResources(w.as(w.reader)))
	must(stream.Header())
	before := alone.Server.Streams()[0].Peer
	alone.Server.Shed()
	_, err = stream.Recv()
	w.expect("shedding", err, codes.Unavailable, "transport is closing: this replica has more")
	w.await("a stream is open again", func() bool {
		stream, err := ads.DeltaAggregatedResources(w.as(w.reader))
		if err != nil {
			return false
		}
		header, _ := stream.Header() // a refused stream has none
		return header != nil
	})
	if after := alone.Server.Streams(); !slices.ContainsFunc(after, func(s server.Stream) bool { return s.Peer != before }) {
		w.t.Errorf("the client is back on its old connection: %v", after)
	}
}
