package pushgen

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/ambit-mesh/ambit/pushgen/internal/admit"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Budgets bound the bytes that objects add to what proxies are sent. Zero takes the default.
type Budgets struct {
	// Object is for each object, and at most MaxObjectBudget.
	Object int
	// Namespace is for the large objects of each namespace. Its other objects have multiples of it.
	Namespace int
	// Mesh is for all namespaces together. Past it, the largest get less than their budget.
	Mesh int
}

// MaxObjectBudget is the most that Budgets.Object can be.
const MaxObjectBudget = 1 << 30

// DefaultBudgets keep a first state within the 200 MiB that ztunnel takes.
func DefaultBudgets() Budgets { return Budgets{Object: 16 << 20, Namespace: 32 << 20, Mesh: 190 << 20} }

func (b Budgets) orDefaults() Budgets {
	d := DefaultBudgets()
	return Budgets{min(cmp.Or(b.Object, d.Object), MaxObjectBudget), cmp.Or(b.Namespace, d.Namespace), cmp.Or(b.Mesh, d.Mesh)}
}

// freePerWorkload is what an object may add to each workload that it selects without counting as
// larger for it. A Service with a few ports is thereby small, however many pods it has.
const freePerWorkload = 256

// small returns the most that an object in the pool of small ones costs.
func (b Budgets) small() int { return b.Namespace / 512 }

// guaranteed returns what an account keeps, however full the mesh is.
func (b Budgets) guaranteed() int { return b.Mesh / 1024 }

// A pool is a class of objects that compete only with one another. Within a pool the oldest are
// served first. So a newcomer displaces nothing, and an object that swells into a large one displaces only those.
type pool uint8

const (
	podPool pool = iota
	smallPool
	largePool
	// remotePool has all objects of remote clusters. It comes after the others, so they never give way to it.
	remotePool
	// standInPool has the addresses of refused objects.
	standInPool
	numPools
)

// pools gives each pool its part of a namespace's budget, in quarters. Of the mesh's budget, in
// 32nds, it may take most, and must leave some for the later ones.
var pools = [numPools]struct {
	quarters, most, leave int
	name                  string
}{
	podPool:     {16, 24, 8, "pods"},
	smallPool:   {8, 16, 3, "small objects"},
	largePool:   {4, 10, 1, "large objects"},
	remotePool:  {16, 24, 1, "remote objects"},
	standInPool: {1, 1, 0, "stand-ins"},
}

// share returns the budget of one namespace for a pool.
func (b Budgets) share(p pool) int { return b.Namespace * pools[p].quarters / 4 }

// An account is what one namespace asks of one pool.
type account struct {
	demand int
	// queue is nil while all is served, unless the account has lately been over its limit.
	// So an ordinary namespace keeps nothing but the sum.
	queue *admit.Queue[*object, rank]
	dirty bool
}

// A ledger holds what the budgets have decided.
type ledger struct {
	pools    [numPools]poolState
	refusals map[*object]*refusal
	// policySizes has the bytes of each AuthorizationPolicy's rules.
	policySizes map[*object]int
	// unsettled has the objects whose outcome may have changed in the batch at hand.
	unsettled []*object
}

// A poolState is a pool across the mesh.
type poolState struct {
	// demand is the sum of the accounts' demands, each up to its share.
	demand int
	// room is what the mesh had for the pool, and limit what each account had, after the last batch.
	room, limit int
	// sizable has the namespaces that ask for more than is guaranteed.
	sizable map[*namespace]struct{}
	dirty   []*namespace
}

// A refusal is kept for each refused object.
type refusal struct {
	// tooLarge is the cost of an object that is over a budget by itself. It is then in no account.
	tooLarge int
	// overObject says that this is the budget for one object, and not that of its pool.
	overObject bool
	// standIn is what its stand-in asks of that pool.
	standIn int
	// needsStandIn says that leaving it out may let calls in, and standsIn that it has one.
	needsStandIn, standsIn bool
}

// A rank is an object's place in its pool.
type rank struct {
	age fact.Age
	// late puts entries after the other objects of their age, and a pod with no IP after those that run.
	late bool
	cost int
	key  *fact.Key
}

func rankOf(o *object, cost int) rank {
	pod := as[fact.Pod](o.fact)
	late := o.key.Kind == fact.KindServiceEntry || o.key.Kind == fact.KindWorkloadEntry || pod != nil && len(pod.IPs) == 0
	return rank{fact.AgeOf(o.fact), late, cost, &o.key}
}

func compareRanks(a, b rank) int {
	switch {
	case a.age != b.age:
		return cmp.Compare(a.age, b.age)
	case a.late && !b.late:
		return 1
	case b.late && !a.late:
		return -1
	case a.cost != b.cost:
		return cmp.Compare(a.cost, b.cost)
	default:
		return a.key.Compare(*b.key)
	}
}

// applyBudgets counts the marked objects, decides which are refused, and marks those for which
// that changes.
func (g *Generator) applyBudgets() {
	g.chargeMarked()
	l, b := &g.ledger, g.opts.Budgets
	left := b.Mesh
	for p := range standInPool {
		room := min(b.Mesh*pools[p].most/32, left-b.Mesh*pools[p].leave/32)
		g.settlePool(p, room)
		left -= min(room, l.pools[p].demand)
	}
	for _, o := range l.unsettled {
		g.settleObject(o)
	}
	g.settlePool(standInPool, b.Mesh*pools[standInPool].most/32)
	for _, o := range l.unsettled {
		g.settleStandIn(o)
	}
	l.unsettled = nil
}

func (g *Generator) chargeMarked() {
	aspects := [...]aspect{workloads, services, policies, costs}
	for i, a := range aspects {
		for _, o := range g.dirty[a] {
			if !slices.ContainsFunc(aspects[:i], o.isMarked) {
				g.charge(o)
			}
		}
	}
}

// charge counts an object, and puts it in the account of its pool.
func (g *Generator) charge(o *object) {
	l, b := &g.ledger, g.opts.Budgets
	cost, free, p := g.costOf(o), 0, largePool
	if o.key.Kind != fact.KindPeerAuthentication {
		free = freePerWorkload * g.selected(o)
	}
	switch {
	case o.key.Cluster != "":
		p = remotePool
	case o.key.Kind == fact.KindPod:
		p = podPool
	case cost-free <= b.small():
		p = smallPool
	}
	if cost == 0 && o.key.Kind == fact.KindAuthorizationPolicy {
		delete(l.policySizes, o)
	}
	overMatching := (cost > 0 || o.key.Kind == fact.KindPeerAuthentication && o.policy() != nil) && (g.selectorRefused(o) || o.overMatched())
	if overObject := cost-free > b.Object; overMatching || overObject || cost > min(b.share(p), math.MaxUint32) {
		r := l.refusalOf(o)
		r.tooLarge, r.overObject, cost = max(cost, 1), overObject, 0
		l.unsettled = append(l.unsettled, o)
	} else if o.refused {
		l.refusals[o].tooLarge = 0
		l.unsettled = append(l.unsettled, o)
	}
	if p == o.pool && cost == int(o.cost) && o.ns.accounts[p].queue == nil {
		return
	}
	g.ask(o, o.pool, int(o.cost), 0)
	o.pool, o.cost = p, uint32(cost)
	g.ask(o, p, 0, cost)
}

func (l *ledger) refusalOf(o *object) *refusal {
	if l.refusals[o] == nil {
		l.refusals[o] = &refusal{}
	}
	return l.refusals[o]
}

// ask changes what an object asks of its namespace's account for a pool.
func (g *Generator) ask(o *object, p pool, old, cost int) {
	if old == 0 && cost == 0 {
		return
	}
	a, state, b := &o.ns.accounts[p], &g.ledger.pools[p], g.opts.Budgets
	was := a.demand
	a.demand += cost - old
	state.demand += min(a.demand, b.share(p)) - min(was, b.share(p))
	if floor := b.guaranteed(); a.demand > floor && was <= floor {
		include(&state.sizable, o.ns)
	} else if a.demand <= floor && was > floor {
		delete(state.sizable, o.ns)
	}
	state.mark(o.ns, p)
	if a.queue != nil {
		if a.queue.Remove(o); cost > 0 {
			g.enqueue(a, o, cost)
		}
	}
}

func (s *poolState) mark(ns *namespace, p pool) {
	if a := &ns.accounts[p]; !a.dirty {
		a.dirty, s.dirty = true, append(s.dirty, ns)
	}
}

func (g *Generator) enqueue(a *account, o *object, cost int) {
	a.queue.Add(o, rankOf(o, cost), cost)
	g.ledger.unsettled = append(g.ledger.unsettled, o)
}

// settlePool decides what is served of a pool for which the mesh has so much room.
func (g *Generator) settlePool(p pool, room int) {
	state := &g.ledger.pools[p]
	if len(state.dirty) == 0 && room == state.room {
		return
	}
	was := state.limit
	if state.room, state.limit = room, g.limit(p, room); state.limit != was {
		for ns := range state.sizable {
			if ns.accounts[p].demand > min(was, state.limit) {
				state.mark(ns, p)
			}
		}
	}
	for _, ns := range state.dirty {
		g.settleAccount(ns, p, state.limit)
	}
	state.dirty = slices.Delete(state.dirty, 0, len(state.dirty))
}

// limit returns the most that each account of a pool may have, so that all fit the room.
// The smaller ones are left whole.
func (g *Generator) limit(p pool, room int) int {
	state, share := &g.ledger.pools[p], g.opts.Budgets.share(p)
	if state.demand <= room {
		return share
	}
	demands := make([]int, 0, len(state.sizable))
	room -= state.demand
	for ns := range state.sizable {
		demands = append(demands, min(ns.accounts[p].demand, share))
		room += demands[len(demands)-1]
	}
	slices.Sort(demands)
	for i, demand := range demands {
		if even := room / (len(demands) - i); even < demand {
			return min(max(even, g.opts.Budgets.guaranteed()), share)
		}
		room -= demand
	}
	return share
}

func (g *Generator) settleAccount(ns *namespace, p pool, limit int) {
	a := &ns.accounts[p]
	a.dirty = false
	if a.queue == nil && a.demand <= limit {
		return
	}
	if a.queue == nil {
		a.queue = admit.New[*object](compareRanks)
		for _, objects := range ns.objects {
			for _, o := range objects {
				if cost := g.asked(o, p); cost > 0 {
					g.enqueue(a, o, cost)
				}
			}
		}
	}
	a.queue.Settle(limit, func(o *object) { g.ledger.unsettled = append(g.ledger.unsettled, o) })
	if a.demand <= limit/4 {
		a.queue = nil
	}
	g.reportFullMesh(ns, p, a.demand > limit && limit < g.opts.Budgets.share(p))
}

// asked returns what an object asks of a pool.
func (g *Generator) asked(o *object, p pool) int {
	switch {
	case p == o.pool:
		return int(o.cost)
	case p == standInPool && o.refused:
		return g.ledger.refusals[o].standIn
	default:
		return 0
	}
}

func (o *object) waits(p pool) bool {
	q := o.ns.accounts[p].queue
	return q != nil && q.Waits(o)
}

// settleObject refuses an object or serves it, and asks for room for its stand-in.
func (g *Generator) settleObject(o *object) {
	l := &g.ledger
	refused := o.waits(o.pool) || l.refusals[o] != nil && l.refusals[o].tooLarge > 0
	if !refused && !o.refused {
		return
	}
	if refused != o.refused {
		o.refused = refused
		g.markOutcome(o)
	}
	r := l.refusalOf(o)
	old := r.standIn
	if r.standIn = 0; refused {
		cost := g.standInCost(o)
		// One that takes much of the pool would keep all newer ones out.
		if r.needsStandIn = cost > 0; cost <= g.opts.Budgets.share(standInPool)/2 {
			r.standIn = cost
		}
	}
	if g.ask(o, standInPool, old, r.standIn); !refused {
		delete(l.refusals, o)
		g.findings.set(subject{o.key, costs}, nil)
	}
}

// settleStandIn completes the refusal of an object.
func (g *Generator) settleStandIn(o *object) {
	if !o.refused {
		return
	}
	r := g.ledger.refusals[o]
	if standsIn := r.standIn > 0 && !o.waits(standInPool); standsIn != r.standsIn {
		r.standsIn = standsIn
		g.markOutcome(o)
	}
	g.findings.set(subject{o.key, costs}, []fact.Finding{g.refusalFinding(o, r)})
}

// markOutcome marks what depends on whether an object is refused.
func (g *Generator) markOutcome(o *object) {
	g.markObject(o)
	switch o.fact.(type) {
	case *fact.EndpointSlice:
		g.markLinked(o)
	case *fact.PeerAuthentication:
		if s := g.selectionOf(o); s != nil && s.peerAuth == o {
			g.markCovered(o.ns, s.selector)
		}
	}
}

// refusalFinding has no sum in it, so that it does not change with the namespace's other objects.
func (g *Generator) refusalFinding(o *object, r *refusal) fact.Finding {
	f := fact.Finding{Code: fact.CodeOverBudget, Object: o.title(), Closed: true}
	if g.selectorRefused(o) {
		f.Effect, f.Fix = g.overMatching()
	} else if o.overMatched() {
		f.Effect = "The selectors of its namespace in this cluster, and the workloads of its namespace in that one, need more comparisons than a namespace's budget."
		f.Fix = "Add a rarer label to the selectors, or raise --namespace-budget-mib."
	} else {
		f.Effect, f.Fix = g.overBytes(o, r)
	}
	f.Effect += " It is refused: " + g.refusedEffect(o) + "."
	if r.needsStandIn && !r.standsIn {
		f.Effect += " There is no room for its addresses either, so calls to them are passed through as calls out of the mesh are."
	}
	return f
}

// overBytes returns why an object is too large, and what to do.
func (g *Generator) overBytes(o *object, r *refusal) (cause, fix string) {
	b := g.opts.Budgets
	var limit string
	switch {
	case r.tooLarge > 0 && r.overObject:
		limit = fmt.Sprintf("above the budget of %s for one object", sizeText(b.Object))
		fix = "Make it smaller, or raise --object-budget-mib."
	case r.tooLarge > 0:
		limit = fmt.Sprintf("above the budget of %s for all %s of a namespace", sizeText(b.share(o.pool)), pools[o.pool].name)
		fix = "Make it smaller, or raise --namespace-budget-mib."
	default:
		limit = fmt.Sprintf("and the %s of its namespace have used up their budget of at most %s", pools[o.pool].name, sizeText(b.share(o.pool)))
		fix = "Delete or shrink objects of the namespace, or raise --namespace-budget-mib."
	}
	return fmt.Sprintf("It would add %s to what proxies are sent%s, %s.", sizeText(r.tooLarge+int(o.cost)), g.factors(o), limit), fix
}

// reportFullMesh says why a namespace has less than its budget.
func (g *Generator) reportFullMesh(ns *namespace, p pool, applies bool) {
	var list []fact.Finding
	if applies {
		list = append(list, fact.Finding{
			Code: fact.CodeOverBudget, Object: fact.Key{Kind: fact.KindNamespace, Name: ns.name, Cluster: ns.cluster.key}.String(), Closed: true,
			Effect: fmt.Sprintf("The %s of all namespaces pass their part of the mesh's budget of %s. This namespace is among those with the most, so it gets less than its own budget.",
				pools[p].name, sizeText(g.opts.Budgets.Mesh)),
			Fix: "Delete or shrink objects of the largest namespaces, or raise --mesh-budget-mib and the replicas' memory.",
		})
	}
	g.findings.set(subject{fact.Key{Kind: fact.KindNamespace, Namespace: pools[p].name, Name: ns.name, Cluster: ns.cluster.key}, costs}, list)
}

// sizeText rounds up, to a KiB or a tenth of a MiB.
func sizeText(bytes int) string {
	if bytes < 1<<20 {
		return fmt.Sprintf("%d KiB", (bytes+1023)>>10)
	}
	return strconv.FormatFloat(float64((10*bytes+1<<20-1)>>20)/10, 'f', -1, 64) + " MiB"
}
