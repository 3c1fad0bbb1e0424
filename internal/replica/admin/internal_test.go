package admin

import (
	"fmt"
	"net"
	"net/netip"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// The addresses here are only data: nothing is dialled.
func TestAuthorizeWantsALoopbackPeerAndAuthority(t *testing.T) {
	for _, c := range []struct {
		peer, authority string
		want            codes.Code
	}{
		{"127.0.0.1:1", "127.0.0.1:15010", codes.OK},
		{"[::1]:1", "[::1]:15010", codes.OK},
		{"[::ffff:127.0.0.1]:1", "LocalHost", codes.OK},
		{"192.0.2.1:1", "localhost:15010", codes.PermissionDenied},
		{"127.0.0.1:1", "localhost.example:15010", codes.PermissionDenied},
		{"127.0.0.1:1", "", codes.PermissionDenied},
	} {
		ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs(":authority", c.authority))
		ctx = peer.NewContext(ctx, &peer.Peer{Addr: net.TCPAddrFromAddrPort(netip.MustParseAddrPort(c.peer))})
		if got := status.Code(authorize(ctx)); got != c.want {
			t.Errorf("from %s to %q: got %v, want %v", c.peer, c.authority, got, c.want)
		}
	}
}

func TestHistoryIsBoundedAndErrsOnTheLateSide(t *testing.T) {
	h := newPipeline(nil)
	changedAt := map[fact.Key]uint64{}
	for i := range maxChanges + 100 {
		name := fmt.Sprint("ns", i, "/a")
		changes := fixture.Set(t, fixture.Pod(name, "node", fixture.IP(i), "app=a"), fixture.Policy(name, "app=a", "80"))
		revision := h.apply(changes)
		if i%1000 == 0 {
			changedAt[changes[0].Key], changedAt[changes[1].Key] = revision, revision
		}
	}
	if len(h.changes) > maxChanges || h.weight > maxPolicyWeight || len(h.policies) != h.order.Len() {
		t.Errorf("it holds %d changes and %d policies of weight %d", len(h.changes), len(h.policies), h.weight)
	}
	for key, want := range changedAt {
		got, remembered := h.revisionOf(key)
		if got < want || remembered && got != want || key.Namespace == "ns0" && remembered || key.Namespace == "ns8000" && !remembered {
			t.Errorf("%s came in revision %d: got %d, remembered %t", key, want, got, remembered)
		}
	}
}

func TestABatchTooLargeToRememberIsNotWorkedOut(t *testing.T) {
	const nodes = 1000
	var pods, policies []metav1.Object
	for i := range nodes {
		pods, policies = append(pods, fixture.Pod(fmt.Sprint("a/p", i), fmt.Sprint("node", i), fixture.IP(i), "")), append(policies, fixture.Policy(fmt.Sprint("a/p", i), "", "80"))
	}
	r := newPipeline(fixture.Set(t, append(pods, policies...)...))
	changes := fixture.Delete(policies...)
	if r.Before(r.gen, changes); len(r.before) > maxPolicyWeight/nodes+1 {
		t.Errorf("it holds the nodes of %d policies", len(r.before))
	}
	want := r.apply(changes)
	for _, c := range changes {
		if got, _ := r.revisionOf(c.Key); got != want {
			t.Fatalf("%s: got revision %d, want %d", c.Key, got, want)
		}
	}
}

// A pipeline is a replica's, with its history.
type pipeline struct {
	History
	gen   *pushgen.Generator
	cache *cache.Cache
}

func newPipeline(first []fact.Change) *pipeline {
	p := &pipeline{gen: pushgen.New(pushgen.Options{}), cache: cache.New(cache.Options{})}
	p.apply(first)
	return p
}

func (p *pipeline) apply(changes []fact.Change) uint64 {
	p.Before(p.gen, changes)
	commit := p.cache.Commit(p.gen.Apply(changes).Changes)
	p.After(p.gen, changes, commit)
	return commit.Revision
}
