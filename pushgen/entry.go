package pushgen

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

func (g *Generator) fileEntry(o *object, old *fact.ServiceEntry) {
	entries := &o.ns.entries
	entries.update(o, old, entries.byLabel.Remove)
	entries.update(o, as[fact.ServiceEntry](o.fact), entries.byLabel.Add)
	g.markObject(o)
}

// setSpec sets what a WorkloadEntry and an inline endpoint have in common.
func (d *draft) setSpec(spec *fact.WorkloadSpec, defaultNetwork string) {
	d.Network, d.ServiceAccount = cmp.Or(spec.Network, defaultNetwork), spec.ServiceAccount
	if d.setAddress(spec.Address); spec.Weight > 0 {
		d.Capacity = wrapperspb.UInt32(spec.Weight)
	}
	d.setLocality(spec.Locality)
}

// setAddress takes an IP or a hostname.
func (d *draft) setAddress(text string) {
	if ip, err := netip.ParseAddr(text); err == nil {
		d.setIPs(ip)
	} else {
		d.Hostname = text
	}
}

func (g *Generator) entryWorkload(r *run, e *fact.WorkloadEntry) {
	labels := e.Spec.Labels
	d := g.newDraft(r.object, r.ns.cluster.id+"/networking.istio.io/WorkloadEntry/"+r.ref().String())
	d.setSpec(&e.Spec, r.ns.cluster.network)
	d.setGateway(g.networks.declared[d.Network])
	d.describe(e.WorkloadName, labels, e.Redirection)
	d.AuthorizationPolicies = g.attachedPolicies(r, labels, labels.Empty() && !e.HasLabels)
	g.bindWorkload(r, d.Workload, labels)
	own := newPortFinder(e.Spec.Ports)
	for s := range r.ns.servicesSelecting(labels) {
		d.join(s, s.offer.targets(own, true))
	}
	g.emitWorkload(r, d)
}

// hostsAreWorkloads reports whether an entry is resolved by DNS and has no endpoints.
func hostsAreWorkloads(e *fact.ServiceEntry) bool {
	return len(e.Endpoints) == 0 && !e.Selector.Present && e.Resolution != fact.ResolutionNone && e.Resolution != fact.ResolutionStatic
}

// inlineWorkloads emits the workloads of a ServiceEntry: its endpoints, or for
// one that is resolved by DNS and has none, its hosts.
func (g *Generator) inlineWorkloads(r *run, e *fact.ServiceEntry) {
	var won []*service
	for _, host := range e.Hosts {
		if s := r.ns.services[host]; s != nil && s.offer.owner == r.object {
			won = append(won, s)
		}
	}
	if len(won) == 0 || len(e.Endpoints) == 0 && !hostsAreWorkloads(e) {
		return
	}

	attached := g.attachedPolicies(r, e.Labels, e.Labels.Empty())
	network := g.network
	add := func(spec *fact.WorkloadSpec, members ...*service) *draft {
		d := g.newDraft(r.object, g.opts.ClusterID+"/networking.istio.io/ServiceEntry/"+r.ref().String()+"/"+spec.Address)
		d.setSpec(spec, network)
		d.setGateway(g.networks.declared[d.Network])
		d.describe(r.key.Name, e.Labels, e.Redirection)
		d.AuthorizationPolicies = attached
		ports := members[0].offer.targets(newPortFinder(spec.Ports), true) // they have one offer
		for _, s := range members {
			d.join(s, ports)
		}
		return d
	}
	if hostsAreWorkloads(e) {
		for _, s := range won {
			g.emitWorkload(r, add(&fact.WorkloadSpec{Address: s.host}, s))
		}
		return
	}

	listed := map[string]bool{}
	for i := range e.Endpoints {
		spec := &e.Endpoints[i]
		if listed[spec.Address] {
			r.report("conflict", r.title(), fmt.Sprintf("It lists the endpoint %.256q more than once, and only the last is served.", spec.Address),
				"List each address once, or use WorkloadEntries.")
		}
		listed[spec.Address] = true
		if spec.Network == "" && network != g.network {
			r.report("network-carried-over", r.title(),
				fmt.Sprintf("Its endpoint %.256q names no network, so it lands on %.253q, that of an earlier endpoint.", spec.Address, network),
				"Set network on that endpoint, or list it first.")
		}
		d := add(spec, won...)
		if labels := spec.Labels.With(e.Labels); labels != e.Labels {
			g.selectEndpoint(r, d, labels)
		}
		g.bindWorkload(r, d.Workload, spec.Labels)
		network = d.Network // istiod carries it over to the next endpoint
		g.emitWorkload(r, d)
	}
}

// selectEndpoint gives an inline endpoint the policies that select it by its own
// labels too. istiod goes by those of the ServiceEntry alone.
func (g *Generator) selectEndpoint(r *run, d *draft, labels fact.Labels) {
	names := g.attachedPolicies(r, labels, false)
	if slices.Equal(names, d.AuthorizationPolicies) {
		return
	}
	f := fact.Finding{Code: "endpoint-labels", Object: r.title(), Fix: "Make each endpoint a WorkloadEntry, or put its labels on the ServiceEntry."}
	if g.opts.MatchIstiod {
		f.Effect = "Policies select its endpoints by the labels of the ServiceEntry, so the endpoints' own labels attach none."
	} else {
		f.Effect = "Policies select its endpoints by their own labels too. istiod goes by those of the ServiceEntry alone."
		d.AuthorizationPolicies, f.Departs = names, true
	}
	r.findings = append(r.findings, f)
}
