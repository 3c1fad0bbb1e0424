package preview

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/security"
)

// A class is callers that some policies cannot tell apart.
type class struct {
	// first has the numbers of as many as an answer lists, in order.
	first []int32
	total int
	// digest is the sum of a hash of each, so that callers can be taken out of it.
	digest uint64
}

func hashOf(caller int32) uint64 {
	return xxhash.Sum64(binary.AppendVarint(make([]byte, 0, 8), int64(caller)))
}

func (c *class) add(caller int32) {
	if c.total, c.digest = c.total+1, c.digest+hashOf(caller); len(c.first) < maxNestedNames {
		c.first = append(c.first, caller)
	}
}

// A hitList has the callers that one list of identities matches, before or after the change.
type hitList struct {
	id      int
	callers []int32
}

// fewHits is the length up to which a hitList only takes callers out of a partition, and does not make another.
const fewHits = 64

// A partition splits all callers by their moves and by some long hitLists. Many targets share one.
type partition struct {
	of      []int32 // the class of each caller
	members [][]int32
	digests []uint64
}

// A classifier sorts callers into classes, at a cost that follows what a target's policies name.
type classifier struct {
	*callers
	work *reach.Work
	// byName has the callers that have a principal, a namespace or a "namespace/account".
	byName     map[string][]int32
	byList     map[string][]*hitList // by the encoding of the list of identities
	byPolicy   map[*security.Authorization][]*hitList
	partitions map[string]*partition
	lists      int
}

func newClassifier(c *callers, work *reach.Work) *classifier {
	x := &classifier{
		callers: c, work: work, byName: map[string][]int32{}, byList: map[string][]*hitList{},
		byPolicy: map[*security.Authorization][]*hitList{}, partitions: map[string]*partition{},
	}
	for i, who := range c.all {
		for _, id := range slices.Compact([]access.Identity{who.before.identity, who.after.identity}) {
			for _, name := range []string{id.Principal(), id.Namespace, id.Namespace + "/" + id.ServiceAccount} {
				x.byName[name] = append(x.byName[name], int32(i))
			}
		}
	}
	return x
}

// candidates returns the callers that a list of identities may match, in order.
func (x *classifier) candidates(list *security.Match) (found []int32) {
	for _, a := range list.GetServiceAccounts() {
		found = append(found, x.byName[a.GetNamespace()+"/"+a.GetServiceAccount()]...)
	}
	for _, s := range slices.Concat(list.GetPrincipals(), list.GetNamespaces()) {
		if _, exact := s.GetMatchType().(*security.StringMatch_Exact); !exact {
			found = make([]int32, len(x.all))
			for i := range found {
				found[i] = int32(i)
			}
			return found
		}
		found = append(found, x.byName[s.GetExact()]...)
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// hits asks about one list of identities alone.
func (x *classifier) hits(list *security.Match) []*hitList {
	key, _ := proto.MarshalOptions{Deterministic: true}.Marshal(list) // it has been decoded
	if hits, known := x.byList[string(key)]; known || len(key) == 0 {
		return hits
	}
	probe := []*security.Authorization{{Groups: []*security.Group{{Rules: []*security.Rules{{Matches: []*security.Match{list}}}}}}}
	hits, candidates := []*hitList{{id: x.lists}, {id: x.lists + 1}}, x.candidates(list)
	if x.lists += len(hits); !x.work.Add(len(candidates) * (len(list.Principals) + len(list.Namespaces) + len(list.ServiceAccounts))) {
		return nil
	}
	for _, i := range candidates {
		who := x.all[i]
		if access.Decide(probe, access.Connection{From: who.before.identity}).Allowed {
			hits[0].callers = append(hits[0].callers, i)
		}
		if who.move().renamed && access.Decide(probe, access.Connection{From: who.after.identity}).Allowed {
			hits[1].callers = append(hits[1].callers, i)
		}
	}
	x.byList[string(key)] = hits
	return hits
}

func (x *classifier) hitsOf(p *security.Authorization) []*hitList {
	hits, known := x.byPolicy[p]
	if known {
		return hits
	}
	for m := range reach.MatchesOf(p) {
		for _, list := range []*security.Match{
			{Principals: m.GetPrincipals()}, {Principals: m.GetNotPrincipals()}, {Namespaces: m.GetNamespaces()},
			{Namespaces: m.GetNotNamespaces()}, {ServiceAccounts: m.GetServiceAccounts()}, {ServiceAccounts: m.GetNotServiceAccounts()},
		} {
			hits = append(hits, x.hits(list)...)
		}
	}
	x.byPolicy[p] = hits
	return hits
}

// split moves the callers of a list into new classes, one for each that they were in. last is the highest number in use.
func split(hit *hitList, last int32, get func(int32) int32, set func(caller, class int32)) int32 {
	next := map[int32]int32{}
	for _, i := range hit.callers {
		if next[get(i)] == 0 {
			last++
			next[get(i)] = last
		}
		set(i, next[get(i)])
	}
	return last
}

// maxPartitions bounds those that are kept.
const maxPartitions = 64

func (x *classifier) partition(long []*hitList) *partition {
	var key []byte
	for _, hit := range long {
		key = binary.AppendVarint(key, int64(hit.id))
	}
	if p := x.partitions[string(key)]; p != nil {
		return p
	} else if len(x.partitions) == maxPartitions {
		clear(x.partitions)
	}
	p, last := &partition{of: make([]int32, len(x.all))}, 2*int32(reach.NumProxies*reach.NumProxies)
	for i, who := range x.all {
		m := who.move()
		p.of[i] = 2*int32(m.before*reach.NumProxies+m.after) + int32(bit(m.renamed))
	}
	for _, hit := range long {
		last = split(hit, last, func(i int32) int32 { return p.of[i] }, func(i, class int32) { p.of[i] = class })
		x.work.Add(len(hit.callers))
	}
	place := make([]int32, last+1) // of each class, from 1
	for i, n := range p.of {
		if place[n] == 0 {
			p.members, p.digests = append(p.members, nil), append(p.digests, 0)
			place[n] = int32(len(p.members))
		}
		n = place[n] - 1
		p.of[i], p.members[n], p.digests[n] = n, append(p.members[n], int32(i)), p.digests[n]+hashOf(int32(i))
	}
	x.work.Add(len(x.all))
	x.partitions[string(key)] = p
	return p
}

// classes splits the callers by some policies. They are in the order of their first callers.
func (x *classifier) classes(policies []*security.Authorization) (classes []class) {
	var long, short []*hitList
	for _, p := range policies {
		for _, hit := range x.hitsOf(p) {
			if x.work.Add(1 + min(len(hit.callers), fewHits)); len(hit.callers) > fewHits {
				long = append(long, hit)
			} else {
				short = append(short, hit)
			}
		}
	}
	slices.SortFunc(long, func(a, b *hitList) int { return a.id - b.id })
	p := x.partition(slices.Compact(long))

	// The callers of the short lists leave the partition's classes for their own.
	taken, last := map[int32]int32{}, int32(len(p.members))
	classOf := func(i int32) int32 {
		if class, ok := taken[i]; ok {
			return class
		}
		return p.of[i]
	}
	for _, hit := range short {
		last = split(hit, last, classOf, func(i, class int32) { taken[i] = class })
	}
	classes = make([]class, last+1)
	for n, members := range p.members {
		classes[n].total, classes[n].digest = len(members), p.digests[n]
		for i := 0; i < len(members) && len(classes[n].first) < maxNestedNames; i++ {
			if _, gone := taken[members[i]]; !gone {
				classes[n].first = append(classes[n].first, members[i])
			}
		}
	}
	for _, i := range slices.Sorted(maps.Keys(taken)) {
		from := &classes[p.of[i]]
		from.total, from.digest = from.total-1, from.digest-hashOf(i)
		classes[taken[i]].add(i)
	}
	classes = slices.DeleteFunc(classes, func(c class) bool { return c.total == 0 })
	slices.SortFunc(classes, func(a, b class) int { return int(a.first[0] - b.first[0]) })
	return classes
}

// A summary stands for some callers.
type summary struct {
	names  *ambitv1.Names
	digest uint64
}

// summarize takes the numbers of some classes, as varints.
func (x *classifier) summarize(classes []class, numbers []byte) summary {
	var first []int32
	s := summary{names: &ambitv1.Names{}}
	for len(numbers) > 0 {
		n, size := binary.Uvarint(numbers)
		first, numbers = append(first, classes[n].first...), numbers[size:]
		s.names.Total, s.digest = s.names.Total+uint32(classes[n].total), s.digest+classes[n].digest
	}
	x.work.Add(len(first))
	slices.Sort(first)
	for _, i := range first[:min(len(first), maxNestedNames)] {
		s.names.Names = append(s.names.Names, x.names[i])
	}
	return s
}
