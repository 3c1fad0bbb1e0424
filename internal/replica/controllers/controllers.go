// Package controllers writes what istiod writes to the status of objects: the addresses of
// ServiceEntries, and conditions.
//
// Every replica follows the statuses, through its watcher. Each of the two jobs runs on the one
// that holds istiod's lock for it, so ambit and an istiod never write the same field. Serving
// waits for none of this.
package controllers

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/base/multimap"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// istiod's ranges of addresses.
var (
	DefaultIPv4 = netip.MustParsePrefix("240.240.0.0/16")
	DefaultIPv6 = netip.MustParsePrefix("2001:2::/48")
)

const addressesJob, conditionsJob = "addresses", "conditions"

// Options configure the controllers. The zero value is usable.
type Options struct {
	// IPv4 and IPv6 are the ranges from which addresses are allocated.
	IPv4, IPv6 netip.Prefix
	// Renew is how often a lock is renewed. One that is not lasts four times as long. The default
	// is istiod's, 7.5 s.
	Renew time.Duration
	// Owner, if set, names a ClusterRole with which the locks that ambit creates are deleted.
	Owner string
}

// A Mesh is a replica's view of its cluster. Its methods may wait for a batch.
type Mesh interface {
	// Current says why the view may be out of date, or is nil.
	Current() error
	// Confirm returns nil once the view is as new as the cluster was at since, and as every status
	// that the controllers have been given.
	Confirm(ctx context.Context, since time.Time) error
	// Conditions and Discovers are those of pushgen.Generator.
	Conditions(fact.Key) ([]fact.StatusCondition, bool)
	Discovers(namespace string) bool
}

// Controllers are a replica's jobs. They are safe for concurrent use.
type Controllers struct {
	api                   *kubeapi.Client
	mesh                  Mesh
	addresses, conditions *job

	mu       sync.Mutex
	statuses map[fact.Key]*fact.Status
	// targeting has the AuthorizationPolicies under each of their targets.
	targeting multimap.Map[fact.Key, fact.Key]
	book      *book
}

// New returns controllers whose locks are in the system namespace. They must be given a watcher's
// statuses from its start.
func New(api *kubeapi.Client, mesh Mesh, namespace string, opts Options, log *slog.Logger) *Controllers {
	c := &Controllers{
		api: api, mesh: mesh, statuses: map[fact.Key]*fact.Status{},
		book: newBook(cmp.Or(opts.IPv4, DefaultIPv4), cmp.Or(opts.IPv6, DefaultIPv6)),
	}
	host, _ := os.Hostname() // only for people to read
	who, renew := candidate{api, namespace, host + "-" + rand.Text()[:10], opts.Owner}, cmp.Or(opts.Renew, 7500*time.Millisecond)
	c.addresses = &job{name: addressesJob, lock: who.configMapLock("istio-ip-autoallocate"), all: c.entries, sync: c.syncAddresses}
	c.conditions = &job{name: conditionsJob, lock: who.leaseLock("istio-status-leader"), all: c.objects, sync: c.syncConditions}
	for _, j := range c.jobs() {
		j.mesh, j.renew, j.log = mesh, renew, log.With("job", j.name)
	}
	return c
}

func (c *Controllers) jobs() []*job { return []*job{c.addresses, c.conditions} }

// Run returns once ctx has ended and the locks are given up.
func (c *Controllers) Run(ctx context.Context) {
	var wg sync.WaitGroup
	for _, j := range c.jobs() {
		wg.Go(func() { j.run(ctx) })
	}
	wg.Wait()
}

// PutStatus implements watcher.StatusSink.
func (c *Controllers) PutStatus(key fact.Key, s *fact.Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.put(key, s)
}

// ReplaceStatuses implements watcher.StatusSink.
func (c *Controllers) ReplaceStatuses(kind fact.Kind, all map[fact.Key]*fact.Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.statuses {
		if key.Kind == kind && all[key] == nil {
			c.put(key, nil)
		}
	}
	for key, s := range all {
		c.put(key, s)
	}
}

func (c *Controllers) put(key fact.Key, s *fact.Status) {
	for _, target := range targetsOf(c.statuses[key]) {
		c.targeting.Remove(target, key)
	}
	for _, target := range targetsOf(s) {
		c.targeting.Add(target, key)
	}
	if c.statuses[key] = s; s == nil {
		delete(c.statuses, key)
	}
	c.conditions.add(key)
	if key.Kind == fact.KindServiceEntry {
		c.addresses.add(c.book.put(key, s)...)
	}
}

func targetsOf(s *fact.Status) (targets []fact.Key) {
	if s == nil {
		return nil
	}
	if p, ok := s.Fact.(*fact.AuthorizationPolicy); ok {
		for _, target := range p.Targets {
			if target.Kind == fact.KindGatewayClass {
				target.Namespace = ""
			}
			targets = append(targets, target)
		}
	}
	return targets
}

// Applied takes the changes of a batch, and pushgen.Result.Rebuilt, once the Mesh shows them.
func (c *Controllers) Applied(changes []fact.Change, rebuilt []fact.Key) {
	var mesh, namespaces bool
	for _, change := range changes {
		mesh, namespaces = mesh || change.Key.Kind == fact.KindMesh, namespaces || change.Key.Kind == fact.KindNamespace && change.Key.Cluster == ""
		if change.Key.Kind == fact.KindGatewayClass {
			rebuilt = append(rebuilt, change.Key)
		}
	}
	if mesh {
		c.conditions.addAll()
	}
	if mesh || namespaces { // either may change what is discovered
		c.addresses.addAll()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range rebuilt {
		c.conditions.add(slices.AppendSeq([]fact.Key{key}, c.targeting.All(key))...)
	}
}

func (c *Controllers) objects() []fact.Key {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.statuses))
}

func (c *Controllers) status(key fact.Key) *fact.Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.statuses[key]
}

func statusPath(key fact.Key, s *fact.Status) string {
	return kinds.Named(key.Kind).Path(s.Version, key.Namespace) + "/" + key.Name + "/status"
}

// Findings returns those of the jobs that this replica has, or fails to take. c may be nil.
func (c *Controllers) Findings() (findings []fact.Finding) {
	if c == nil {
		return nil
	}
	for _, j := range c.jobs() {
		findings = append(findings, j.findings()...)
	}
	if c.addresses.stats().Leading {
		c.mu.Lock()
		defer c.mu.Unlock()
		findings = append(findings, c.book.findings()...)
	}
	return findings
}

// Stats describe one job on one replica.
type Stats struct {
	Job     string
	Leading bool
	// Writes counts the statuses written, and Failures the tries that failed other than by a conflict.
	Writes, Failures uint64
}

// Stats returns those of each job, which are zero if c is nil.
func (c *Controllers) Stats() []Stats {
	if c == nil {
		return []Stats{{Job: addressesJob}, {Job: conditionsJob}}
	}
	return []Stats{c.addresses.stats(), c.conditions.stats()}
}
