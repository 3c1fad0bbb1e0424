// Package pushgen turns facts into the resources that ztunnel and the node agent
// are given, rebuilding only what a change touches.
//
// Applying a batch has two halves. First each fact is filed in the indexes, which
// mark what depends on it. Then the marked things are built, in an order in which
// each can only mark later ones: namespace defaults, budgets, services, policies,
// enrollments, workloads, global Services.
//
// The objects of a remote cluster are filed and built as local ones are, in namespaces of that
// cluster. They meet the others only in policies, global Services and network gateways.
//
// It is synchronous, with no I/O, clock or locks, and its output depends only on
// the current facts, so every replica builds the same bytes.
package pushgen

import (
	"cmp"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/base/multimap"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/pushgen/internal/policy"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Options configure a Generator. Empty strings take Istio's defaults.
type Options struct {
	// ClusterID begins the name of every workload. The default is "Kubernetes".
	ClusterID string
	// ClusterDomain ends the hostname of every Service. The default is "cluster.local".
	ClusterDomain string
	// SystemNamespace is the one whose label names the network. The default is "istio-system".
	SystemNamespace string
	// MatchIstiod serves exactly what istiod serves, even where that lets in traffic
	// which a policy forbids. It is --strict-policy=false.
	MatchIstiod bool
	// Multicluster merges global Services, and folds the workloads of other networks. The facts
	// must come from a Reader that has it too.
	Multicluster bool
	// CheckTakeover reports the captured pods that ambit would not enroll. A running
	// server leaves it off, since every pod that leaves the mesh is one for a moment.
	CheckTakeover bool
	// Enrollment decides which pods are captured.
	Enrollment enroll.Config
	// Budgets bound what objects yield.
	Budgets Budgets
	// ListRebuilt fills in Result.Rebuilt.
	ListRebuilt bool
}

// A Generator holds a cluster's facts. It is not safe for concurrent use.
type Generator struct {
	opts    Options
	mesh    *fact.Mesh
	meshKey fact.Key // of the ConfigMap that it came from

	// cluster is the local one, and remotes has the others by their ID.
	*cluster
	remotes map[string]*cluster

	// nearRoot has the namespaces that the mesh's rootNamespace could be a misspelling of.
	nearRoot map[string]struct{}
	classes  map[string]*fact.GatewayClass

	waypointUsers multimap.Map[ref, *namespace] // by Gateway, which need not exist
	waypointsUsed map[job][]ref
	moreWorkloads map[*object][]string

	offers     map[*object]*offer
	claims     multimap.Map[string, *offer] // by hostname
	vipHolders multimap.Map[string, *service]
	// needNewerProxy has the Services and ServiceEntries that use something which older
	// ztunnels do not support.
	needNewerProxy map[*object]struct{}

	networks networks
	globals  map[string]*global // by the name of their service
	// vipClaims has the copies of global Services, and shares the parts of each object in their tallies.
	vipClaims multimap.Map[string, *service]
	shares    map[*object][]share

	peerAuths  map[*object]struct{} // those in the mesh
	staticName string               // of the shared policy for STRICT mTLS, while it is served

	ledger ledger
	// standIns has the stand-in of each refused AuthorizationPolicy, and standInUsers counts them.
	standIns     map[*object]policyStandIn
	standInUsers map[policyStandIn]int

	// waypointPolicies has each policy that waypoints enforce under its targets. One that
	// targets a Gateway is also under that key with no name, and with no namespace.
	waypointPolicies multimap.Map[fact.Key, *object]
	ignored          ignored

	findings findings
	// sink is set during a call of Stream.
	sink func([]cache.Change)
	batch
}

// A batch is the state of one call of Apply.
type batch struct {
	dirty         [numAspects][]*object
	dirtyDefaults map[*namespace]struct{}
	dirtyHosts    map[string]struct{}
	maybeEmpty    map[*namespace]struct{}
	// dirtySelections have gained or lost an object, or one of theirs is served otherwise.
	dirtySelections map[*selection]struct{}
	matchings       map[*namespace]*matchingBatch
	// marked has the selectors whose workloads have been marked, and markedUsers the
	// Gateways whose users have.
	marked      map[marking]struct{}
	markedUsers map[ref]struct{}
	// These have the answers of admits and firstTargeting.
	admissions    map[admission]bool
	firstPolicies map[targetQuery]*object
	// changedServices are to be emitted, and dirtyGlobals to be settled.
	changedServices map[*service]struct{}
	dirtyGlobals    map[*global]struct{}
	// gatewaysChanged has the network gateways resolved again, and formerGateways has those from before.
	gatewaysChanged bool
	formerGateways  map[string]gateway
	// rematch has the remote namespaces whose workloads may need other comparisons with local selectors.
	rematch map[*namespace]struct{}
	// membersChanged is for Result.MembersChanged.
	membersChanged bool
	// first says that there was no object before, so that all are marked and none need be looked for.
	first   bool
	scratch scratch
	output
}

// A Result is what one batch of facts comes to.
type Result struct {
	// Changes has at most one item for each resource. A rebuilt resource is listed
	// even if it came out the same; the cache drops those.
	Changes []cache.Change
	// Findings are those that this batch raised.
	Findings []fact.Finding
	Built    Counts
	// Rebuilt has the objects whose Conditions may have changed, and the Gateways that have. It may repeat one.
	Rebuilt []fact.Key
	// MembersChanged says that WhyNotAgents and WhyNotProxy may answer otherwise than before.
	MembersChanged bool
}

// Counts are numbers of resources built and encoded.
type Counts struct {
	Workloads, Services, Policies, Enrollments int
}

// New returns a Generator of an empty cluster.
func New(opts Options) *Generator {
	opts.ClusterID = cmp.Or(opts.ClusterID, "Kubernetes")
	opts.ClusterDomain = cmp.Or(opts.ClusterDomain, "cluster.local")
	opts.SystemNamespace = cmp.Or(opts.SystemNamespace, "istio-system")
	opts.Budgets = opts.Budgets.orDefaults()
	return &Generator{
		ledger:        ledger{refusals: map[*object]*refusal{}, policySizes: map[*object]int{}},
		standIns:      map[*object]policyStandIn{},
		standInUsers:  map[policyStandIn]int{},
		opts:          opts,
		mesh:          fact.DefaultMesh(),
		cluster:       newCluster("", opts.ClusterID, nil),
		remotes:       map[string]*cluster{},
		globals:       map[string]*global{},
		shares:        map[*object][]share{},
		classes:       map[string]*fact.GatewayClass{},
		waypointsUsed: map[job][]ref{},
		moreWorkloads: map[*object][]string{},
		offers:        map[*object]*offer{},
		peerAuths:     map[*object]struct{}{},
		findings:      findings{by: map[subject][]fact.Finding{}, count: map[fact.Finding]int{}},
	}
}

// Apply takes in changes, at most one for each key, in any order.
func (g *Generator) Apply(changes []fact.Change) Result {
	g.batch = batch{first: len(g.namespaces)+len(g.remotes) == 0, output: output{stream: g.sink}} // ExplainPod may have left answers in it
	g.fileAll(changes)
	for ns := range g.dirtyDefaults {
		g.resolveDefaults(ns)
	}
	g.resolveGateways()
	g.settleMatching()
	g.settleRemoteMatching()
	g.countSelections()
	g.applyBudgets()
	g.reserve(len(g.dirty[workloads])+len(g.dirty[services]), len(g.dirty[policies]), len(g.dirty[enrollments]))
	g.build(services, g.buildService)
	g.resolveHosts()
	g.build(policies, g.buildPolicy)
	g.buildStatic()
	g.listSelections()
	g.build(enrollments, g.buildEnrollment)
	g.build(workloads, g.buildWorkloads)
	g.emitGateways()
	g.settleGlobals()
	g.emitServices()
	g.settleIgnored()
	for ns := range g.maybeEmpty {
		if ns.fact == nil && len(ns.objects) == 0 {
			if delete(ns.cluster.namespaces, ns.name); !ns.cluster.remote() {
				delete(g.nearRoot, ns.name)
			}
		}
	}
	g.settleClusters()
	g.checkRootExists()
	result := Result{Changes: g.changes, Findings: g.findings.settle(), Built: g.built, MembersChanged: g.membersChanged}
	if g.opts.ListRebuilt {
		result.Rebuilt = g.rebuilt()
	}
	for _, objects := range g.dirty {
		for _, o := range objects {
			o.marks = 0
		}
	}
	g.batch = batch{}
	return result
}

// Findings returns all current findings, sorted by object.
func (g *Generator) Findings() []fact.Finding { return g.findings.all() }

// An aspect is one of the things that are built from an object.
type aspect uint8

const (
	services aspect = iota
	policies
	enrollments
	workloads
	// unhonoured is never built. It keys an object's findings about settings that ztunnel
	// ignores.
	unhonoured
	// costs marks an object to be counted again. Any other mark does that too.
	costs
	// conflicts is never built. It keys an object's findings about what it loses to others.
	conflicts
	numAspects
)

// A job is one aspect of one object: the unit that is marked and rebuilt.
type job struct {
	*object
	aspect aspect
}

// A builder rebuilds one job. The object's fact is nil if it has been deleted.
type builder func(*run)

// A run collects what one rebuild depends on and finds.
type run struct {
	job
	waypoints []ref
	workloads []string
	shares    []share
	// lost says that the waypoint which the object asks for cannot take its traffic.
	lost     bool
	findings []fact.Finding
}

func (r *run) report(code, object, effect, fix string) {
	r.findings = append(r.findings, fact.Finding{Code: code, Object: object, Effect: effect, Fix: fix})
}

func (g *Generator) build(a aspect, build builder) {
	var r run
	for _, o := range g.dirty[a] {
		r = run{job: job{o, a}, workloads: r.workloads[:0]}
		build(&r)
		if g.setWaypointsUsed(r.job, r.waypoints); o.key.Cluster != "" {
			r.findings = aboutRemote(o.ns.cluster, r.findings)
		}
		g.findings.set(subject{o.key, a}, few(r.findings))
	}
}

func (g *Generator) buildService(r *run) {
	g.makeOffer(r)
	g.checkReachesWaypoint(r)
	g.noteIgnored(r.key, ignoredInService(r, g.offers[r.object]))
}

func (g *Generator) mark(o *object, a aspect) {
	if !o.isMarked(a) {
		o.marks |= 1 << a
		g.dirty[a] = append(g.dirty[a], o)
	}
}

func include[K comparable](set *map[K]struct{}, k K) {
	if *set == nil {
		*set = map[K]struct{}{}
	}
	(*set)[k] = struct{}{}
}

func (g *Generator) converter() policy.Converter {
	return policy.Converter{
		Root: g.mesh.RootNamespace, TrustDomain: g.mesh.TrustDomain, Aliases: g.mesh.TrustDomainAliases, Strict: !g.opts.MatchIstiod,
	}
}
