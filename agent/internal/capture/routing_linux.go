package capture

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A localRoute delivers marked packets locally, whatever their destination: a policy
// rule, and a table with one route. The numbers are Istio's, so the two share it.
type localRoute struct {
	mark, mask      uint32
	table, priority int
}

var (
	ambientRoute = localRoute{mark: returnMark, mask: lowBits, table: 100, priority: 32764}
	sidecarRoute = localRoute{mark: proxyMark, mask: allBits, table: 133, priority: 32765}
)

const (
	// fallbackOffset is added to a localRoute's table if someone else routes by that
	// one, as source-based routing plugins do with table 100.
	fallbackOffset = 15000
	// loopback is the index of lo in every namespace.
	loopback = 1
	// ipv6SwitchPath is that of the namespace of the thread that opens it.
	ipv6SwitchPath = "/proc/sys/net/ipv6/conf/lo/disable_ipv6"
)

// routing is what a pod needs besides its table. The zero value is nothing.
type routing struct {
	localRoute localRoute
	families   []family // Those that have the localRoute.
	// passthrough puts ::6 on lo. IPv4 has all of 127/8 there already.
	passthrough bool
}

// A fix is one fault and the step that corrects it.
type fix struct {
	fault string
	apply func() error
}

// applyFixes applies fixes until none are needed. It looks again afterwards because the
// kernel deletes the first policy rule that fits, which may not be the one meant.
func (k *kernel) applyFixes(find func() ([]fix, error)) error {
	var failure error
	for range 4 {
		fixes, err := find()
		if err == nil && len(fixes) == 0 {
			return nil
		}
		failure = err
		clear(k.routing)
		for _, f := range fixes {
			failure = errors.New(f.fault)
			if err := f.apply(); err != nil {
				failure = fmt.Errorf("%s: %w", f.fault, err)
				break
			}
		}
	}
	return failure
}

// usableFamilies leaves out IPv6 if the kernel lacks it or lo has it switched off.
func usableFamilies() []family {
	off, err := os.ReadFile(ipv6SwitchPath)
	if errors.Is(err, os.ErrNotExist) || bytes.HasPrefix(off, []byte("1")) {
		return []family{ipv4}
	}
	return []family{ipv4, ipv6}
}

// missingRouting finds what is absent or wrong in what r needs.
func (k *kernel) missingRouting(r routing) ([]fix, error) {
	var fixes []fix
	for _, f := range usableFamilies() {
		if slices.Contains(r.families, f) {
			rules, routes, err := k.readRouting(f)
			if err != nil {
				return nil, err
			}
			fixes = append(fixes, k.missingLocalRoute(r.localRoute, f, rules, routes)...)
		}
		if f == ipv6 && r.passthrough {
			held, err := k.hasPassthrough()
			if err != nil {
				return nil, err
			}
			if !held {
				fixes = append(fixes, fix{"::6 is missing from lo", func() error { return k.route.AddrReplace(lo(), passthroughAddr()) }})
			}
		}
	}
	if len(fixes) > 0 {
		// A runtime may bring lo up only after the CNI chain, and routes need it.
		first := fixes[0].apply
		fixes[0].apply = func() error { return errors.Join(k.route.LinkSetUp(lo()), first()) }
	}
	return fixes, nil
}

func (k *kernel) missingLocalRoute(d localRoute, f family, rules []netlink.Rule, routes []netlink.Route) []fix {
	table := d.table
	if d.tableTaken(rules) {
		table += fallbackOffset
	}
	var fixes []fix
	var hasRoute, hasRule bool
	for _, route := range routes {
		if route.Table != table {
			continue
		}
		if !hasRoute && isLocalDefault(route) {
			hasRoute = true
		} else {
			fixes = append(fixes, k.deleteRoute(f, route))
		}
	}
	if !hasRoute {
		everywhere := &net.IPNet{IP: make(net.IP, f.localhost.BitLen()/8), Mask: net.CIDRMask(0, f.localhost.BitLen())}
		route := &netlink.Route{Dst: everywhere, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, LinkIndex: loopback, Table: table}
		fixes = append(fixes, fix{fmt.Sprintf("the %s route of table %d is missing", f.name, table), func() error { return k.route.RouteReplace(route) }})
	}
	var extra []fix
	for _, rule := range rules {
		if !hasRule && d.is(rule, table) {
			hasRule = true
		} else if d.owns(rule) || rule.Mark == d.mark && rule.Priority <= d.priority {
			extra = append(extra, k.deleteRule(f, rule))
		}
	}
	if !hasRule {
		rule := netlink.NewRule()
		rule.Family, rule.Priority, rule.Table, rule.Mark, rule.Mask = int(f.number), d.priority, table, d.mark, &d.mask
		fixes = append(fixes, fix{fmt.Sprintf("%s policy rule %d is missing", f.name, d.priority), func() error {
			// EEXIST comes of a near twin, which is about to be deleted.
			if err := k.route.RuleAdd(rule); !errors.Is(err, unix.EEXIST) {
				return err
			}
			return nil
		}})
	}
	return append(fixes, extra...)
}

// extraRouting finds what other options left behind, unless Istio's rules may need it.
func (k *kernel) extraRouting(r routing) ([]fix, error) {
	var fixes []fix
	for _, f := range usableFamilies() {
		rules, routes, err := k.readRouting(f)
		if err != nil {
			return nil, err
		}
		for _, d := range []localRoute{ambientRoute, sidecarRoute} {
			if d == r.localRoute && slices.Contains(r.families, f) {
				continue
			}
			for _, rule := range rules {
				if d.owns(rule) {
					fixes = append(fixes, k.deleteRule(f, rule))
				}
			}
			taken := d.tableTaken(rules)
			for _, route := range routes {
				if isLocalDefault(route) && (route.Table == d.table+fallbackOffset || route.Table == d.table && !taken) {
					fixes = append(fixes, k.deleteRoute(f, route))
				}
			}
		}
		if f == ipv6 && !r.passthrough {
			held, err := k.hasPassthrough()
			if err != nil {
				return nil, err
			}
			if held {
				fixes = append(fixes, fix{"::6 does not belong on lo", func() error { return k.route.AddrDel(lo(), passthroughAddr()) }})
			}
		}
	}
	if len(fixes) == 0 {
		return nil, nil
	}
	if istio, err := k.findIstio(); err != nil || istio.Present() {
		k.sparedRoutes = true
		return nil, err
	}
	return fixes, nil
}

// foundRouting is one family's policy rules and routes.
type foundRouting struct {
	rules  []netlink.Rule
	routes []netlink.Route
}

func (k *kernel) readRouting(f family) ([]netlink.Rule, []netlink.Route, error) {
	if found, ok := k.routing[f]; ok {
		return found.rules, found.routes, nil
	}
	rules, err := k.route.RuleList(int(f.number))
	if err != nil {
		return nil, nil, fmt.Errorf("list %s policy rules: %w", f.name, err)
	}
	routes, err := k.route.RouteListFiltered(int(f.number), &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	if err != nil {
		return nil, nil, fmt.Errorf("list %s routes: %w", f.name, err)
	}
	k.routing[f] = foundRouting{rules, routes}
	return rules, routes, nil
}

func (k *kernel) deleteRule(f family, rule netlink.Rule) fix {
	rule.Family = int(f.number)
	return fix{fmt.Sprintf("%s policy rule %d does not belong", f.name, rule.Priority), func() error { return k.route.RuleDel(&rule) }}
}

func (k *kernel) deleteRoute(f family, route netlink.Route) fix {
	route.Flags = 0 // The kernel reports some that it will not take back.
	return fix{fmt.Sprintf("%s route %v does not belong in table %d", f.name, route.Dst, route.Table), func() error { return k.route.RouteDel(&route) }}
}

// owns reports whether rule is d's, perhaps altered. An unmarked rule
// with our priority is not: the kernel hands that number to anyone.
func (d localRoute) owns(rule netlink.Rule) bool {
	return (rule.Table == d.table || rule.Table == d.table+fallbackOffset) &&
		(rule.Mark == d.mark || rule.Mark != 0 && rule.Priority == d.priority)
}

func (d localRoute) tableTaken(rules []netlink.Rule) bool {
	return slices.ContainsFunc(rules, func(rule netlink.Rule) bool { return rule.Table == d.table && !d.owns(rule) })
}

func (d localRoute) is(r netlink.Rule, table int) bool {
	return r.Priority == d.priority && r.Table == table && r.Mark == d.mark && r.Mask != nil && *r.Mask == d.mask &&
		!r.Invert && r.Src == nil && r.Dst == nil && r.IifName == "" && r.OifName == "" && r.Tos == 0 &&
		r.IPProto == 0 && r.Sport == nil && r.Dport == nil && r.UIDRange == nil && r.SuppressPrefixlen < 0
}

func isLocalDefault(r netlink.Route) bool {
	bits := 0
	if r.Dst != nil {
		bits, _ = r.Dst.Mask.Size()
	}
	return bits == 0 && r.Type == unix.RTN_LOCAL && r.LinkIndex == loopback && r.Tos == 0
}

func lo() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopback, Name: "lo"}}
}

func passthroughAddr() *netlink.Addr {
	return &netlink.Addr{IPNet: netlink.NewIPNet(ipv6.passthrough.AsSlice()), Flags: unix.IFA_F_NODAD}
}

func (k *kernel) hasPassthrough() (bool, error) {
	addrs, err := k.route.AddrList(lo(), unix.AF_INET6)
	if err != nil {
		return false, fmt.Errorf("list the addresses of lo: %w", err)
	}
	return slices.ContainsFunc(addrs, passthroughAddr().Equal), nil
}
