package query

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A filter picks the resources that get was asked for.
type filter struct {
	names                     []string
	namespace, selector, node string
	// preferred is the namespace in which a bare name is looked up first.
	preferred string
	// selected has the objects that the server says match, or is nil if it was not asked.
	selected map[fact.Key]bool
}

// resolveNames confines each bare name to the preferred namespace, if that has it, and returns
// the names that match nothing.
func (f *filter) resolveNames(k *kind, all []client.Resource) (missing []string) {
	all = slices.DeleteFunc(slices.Clone(all), func(r client.Resource) bool { return !f.admits(k, r) })
	for i, name := range f.names {
		has := func(name string) bool {
			return slices.ContainsFunc(all, func(r client.Resource) bool { return isNamed(r, name) })
		}
		if own := f.preferred + "/" + name; f.preferred != "" && has(own) {
			f.names[i] = own
		} else if !has(name) {
			missing = append(missing, name)
		}
	}
	return missing
}

// admits applies all but the names.
func (f *filter) admits(k *kind, r client.Resource) bool {
	return k.has(r) && (f.namespace == "" || f.namespace == objectOf(r).GetNamespace()) &&
		(f.selected == nil || slices.ContainsFunc(sourcesOf(r), func(key fact.Key) bool { return f.selected[key] }))
}

// pick returns the resources that were asked for, ordered by namespace and name.
func (f *filter) pick(k *kind, event string, resources []client.Resource) []change {
	var picked []change
	for _, r := range resources {
		if f.admits(k, r) && (len(f.names) == 0 || slices.ContainsFunc(f.names, func(name string) bool { return isNamed(r, name) })) {
			picked = append(picked, change{event, r})
		}
	}
	slices.SortFunc(picked, func(a, b change) int {
		x, y := objectOf(a.Resource), objectOf(b.Resource)
		return cmp.Or(cmp.Compare(x.GetNamespace(), y.GetNamespace()), cmp.Compare(x.GetName(), y.GetName()), cmp.Compare(a.Name, b.Name))
	})
	return picked
}

func isNamed(r client.Resource, name string) bool {
	if ip, err := netip.ParseAddr(name); err == nil && hasIP(r, ip.Unmap()) {
		return true
	}
	namespace := objectOf(r).GetNamespace()
	for _, own := range []string{objectOf(r).GetName(), sourcesOf(r)[0].Name, r.Service.GetHostname(), r.Workload.GetHostname()} {
		if own != "" && (name == own || name == namespace+"/"+own) {
			return true
		}
	}
	return name == r.Name
}

func hasIP(r client.Resource, ip netip.Addr) bool {
	return slices.ContainsFunc(r.Workload.GetAddresses(), func(raw []byte) bool { return ipText(raw) == ip.String() }) ||
		slices.Contains(r.Enrollment.GetIps(), ip.String()) ||
		slices.ContainsFunc(r.Service.GetAddresses(), func(a *workload.NetworkAddress) bool {
			prefix, _ := netip.ParsePrefix(addressText(a)) // one address is no prefix, and the zero value contains nothing
			return prefix.Contains(ip) || addressText(a) == ip.String()
		})
}
