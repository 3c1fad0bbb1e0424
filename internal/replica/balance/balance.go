// Package balance evens out streams among replicas that have no leader.
//
// In each round a ready replica writes its count of streams to a Lease of its own
// and lists the others'. One that has clearly more than its share closes a few, and
// their clients connect again through the load balancer. A Lease counts only while
// it is seen to change, so clocks need not agree, and any replica deletes one that
// has stopped.
//
// A replica that is not healthy has no Lease, and closes all its streams while another has one.
package balance

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/server"
)

const (
	groupLabel      = "ambit-mesh.io/balance-group"
	countAnnotation = "ambit-mesh.io/streams.v1"
	// A Lease that has not changed is ignored after liveRounds, and deleted after deadRounds.
	liveRounds = 3
	deadRounds = 12
	// handOverRounds is how long a replica is unhealthy before it gives up its streams. A
	// cause that all replicas share, such as a lost permission, reaches the others by then.
	handOverRounds = 5
	// requestTimeout bounds the requests of one round, which a shutdown waits for.
	requestTimeout = 5 * time.Second
)

// Options configure balancing.
type Options struct {
	// Namespace holds the Leases.
	Namespace string
	// Group names the replicas that are behind one address.
	Group string
	// Owner, if set, names a ClusterRole whose deletion deletes the Leases. A replica that
	// is being uninstalled has lost the right to delete its own.
	Owner string
	// Round is the time between two lists of the Leases. The default is 5 s.
	Round time.Duration
	// Unconfirmed, if set, says why the replica refuses clients that hold a state.
	Unconfirmed func() error
	// OnPeers, if set, is told in each round how many other replicas are live.
	OnPeers func(uint32)
	Log     *slog.Logger
}

type balancer struct {
	Options
	api    *kubeapi.Client
	server *server.Server
	// path is that of the namespace's Leases, and name that of this replica's.
	path, name string
	// version is the resourceVersion of this replica's Lease, or "" if it has none.
	version string
	owners  []metav1.OwnerReference
	peers   map[string]peer
	backoff backoff
	// unhealthy counts the rounds in a row in which the replica could take no client from another.
	unhealthy int
}

// A peer is what has been seen of another replica's Lease.
type peer struct {
	version string
	// unchanged counts the rounds since it changed, or since it was first seen.
	unchanged int
	changed   bool
}

// Run balances until ctx ends, and then deletes the replica's Lease. It sheds
// nothing while the API server is unreachable.
func Run(ctx context.Context, api *kubeapi.Client, s *server.Server, opts Options) {
	opts.Round = cmp.Or(opts.Round, 5*time.Second)
	b := &balancer{
		Options: opts, api: api, server: s,
		path: "/apis/coordination.k8s.io/v1/namespaces/" + opts.Namespace + "/leases",
		name: opts.Group + "-" + strings.ToLower(rand.Text()[:12]),
	}
	// A write that was cut off could land after the deletion, so requests run to their own timeout.
	requests := context.WithoutCancel(ctx)
	for failing := false; ctx.Err() == nil; {
		round, cancel := context.WithTimeout(requests, requestTimeout)
		n, err := b.round(round)
		cancel()
		if err != nil && !failing {
			b.Log.Warn("cannot balance streams", "error", err)
		}
		failing = err != nil
		if (err == nil || isRefusal(err)) && b.mustHandOver(isRefusal(err)) {
			b.Log.Warn("handing all streams to the replicas that are healthy", "streams", len(s.Streams()))
			s.HandOver(ctx)
		}
		// The last pause lets the last client settle before streams are counted again.
		for i := 0; pause.For(ctx, b.Round/time.Duration(n+1)) && i < n; i++ {
			s.Shed()
		}
	}
	requests, cancel := context.WithTimeout(requests, requestTimeout)
	defer cancel()
	if err := kubeapi.Delete(requests, api, b.path+"/"+b.name); err != nil {
		b.Log.Warn("cannot delete this replica's Lease; another replica will", "error", err)
	}
}

// round returns how many streams to close before the next.
func (b *balancer) round(ctx context.Context) (int, error) {
	if b.server.Ready() != nil || b.Unconfirmed != nil && b.Unconfirmed() != nil {
		b.unhealthy++
		return 0, b.withdraw(ctx)
	}
	b.unhealthy = 0
	own := len(b.server.Streams())
	others, err := b.listPeers(ctx)
	if err == nil {
		err = b.renew(ctx, own)
	}
	if err != nil {
		return 0, err
	}
	n := b.backoff.allow(own, min(surplus(own, others), affordable(b.server.ResendBytes())))
	if n > 0 {
		b.Log.Info("shedding streams", "count", n, "streams", own, "others", others)
	}
	return n, nil
}

// withdraw deletes the replica's Lease, so that no other replica sheds streams for it, and
// goes on following the others' while it has streams.
func (b *balancer) withdraw(ctx context.Context) error {
	if b.version == "" && len(b.server.Streams()) == 0 {
		b.peers = nil
		return nil
	}
	if _, err := b.listPeers(ctx); err != nil || b.version == "" {
		return err
	}
	return kubeapi.Delete(ctx, b.api, b.path+"/"+b.name)
}

// mustHandOver reports whether the replica has long been unhealthy, and another has renewed
// its Lease since the round before. If it may not list Leases either, it has lost its role,
// and has nothing to keep its streams for.
func (b *balancer) mustHandOver(refused bool) bool {
	if b.unhealthy < handOverRounds || len(b.server.Streams()) == 0 {
		return false
	}
	if refused {
		return true
	}
	for _, p := range b.peers {
		if p.changed && p.unchanged == 0 {
			return true
		}
	}
	return false
}

// listPeers returns the counts of the other live replicas, and deletes the Leases of dead ones.
func (b *balancer) listPeers(ctx context.Context) (counts []int, err error) {
	leases, err := kubeapi.Get[coordinationv1.LeaseList](ctx, b.api, b.path+"?labelSelector="+url.QueryEscape(groupLabel+"="+b.Group))
	if err != nil {
		if !isRefusal(err) {
			b.unhealthy = 0 // after an outage every replica needs a while to recover
		}
		return nil, err
	}
	before := b.peers
	b.peers, b.version = map[string]peer{}, ""
	for _, lease := range leases.Items {
		if lease.Name == b.name {
			b.version = lease.ResourceVersion
			continue
		}
		p, known := before[lease.Name]
		if p.unchanged++; p.version != lease.ResourceVersion {
			p = peer{version: lease.ResourceVersion, changed: known}
		}
		b.peers[lease.Name] = p
		count, err := strconv.ParseUint(lease.Annotations[countAnnotation], 10, 24)
		if err == nil && p.changed && p.unchanged < liveRounds {
			counts = append(counts, int(count))
		} else if p.unchanged >= deadRounds {
			if err := kubeapi.Delete(ctx, b.api, b.path+"/"+lease.Name); err != nil {
				b.Log.Debug("cannot delete an expired Lease", "lease", lease.Name, "error", err)
			}
		}
	}
	if b.OnPeers != nil {
		b.OnPeers(uint32(len(counts)))
	}
	return counts, nil
}

func (b *balancer) renew(ctx context.Context, streams int) (err error) {
	if b.version == "" || b.owners == nil {
		b.owners = kubeapi.OwnedBy(ctx, b.api, b.Owner)
	}
	host, _ := os.Hostname() // only for people to read
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name: b.name, ResourceVersion: b.version, OwnerReferences: b.owners,
			Labels:      map[string]string{groupLabel: b.Group},
			Annotations: map[string]string{countAnnotation: strconv.Itoa(streams)},
		},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity:       &host,
			RenewTime:            new(metav1.NowMicro()),
			LeaseDurationSeconds: new(int32(max(1, (deadRounds * b.Round).Seconds()))),
		},
	}
	if b.version == "" {
		lease, err = kubeapi.Create(ctx, b.api, b.path, lease)
	} else {
		lease, err = kubeapi.Update(ctx, b.api, b.path+"/"+b.name, lease)
	}
	if err == nil {
		b.version = lease.ResourceVersion
	} else if apierrors.IsConflict(err) { // someone edited it, and the next round has their version
		return nil
	}
	return err
}

func isRefusal(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) }
