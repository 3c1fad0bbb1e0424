package multicluster_test

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/watcher"
)

// relayed returns two Secrets for a cluster. That of the view b leads through a relay.
func (w world) relayed(id string, c *kubetest.Cluster) (secrets string, relay *kubetest.Relay) {
	relay = kubetest.NewRelay(w.t, c.Config())
	for view, config := range map[string]*rest.Config{"a": c.Config(), "b": relay.Config()} {
		secrets += strings.Replace(kubetest.RemoteSecret(w.t, id+"-"+view, id, config), "labels: {", "labels: {for: "+view+", ", 1)
	}
	return secrets, relay
}

// twoWays returns two views of the local cluster, in whose Secrets east is behind a relay of each one's own.
func (w world) twoWays(state string) (a, b *rest.Config, toEast *kubetest.Relay, sync func(more ...string)) {
	secrets, toEast := w.relayed("east", w.east)
	view := func(name string) *rest.Config {
		forward := httputil.NewSingleHostReverseProxy(must(url.Parse(w.local.Config().Host)))
		forward.FlushInterval, forward.Transport = -1, must(rest.TransportFor(w.local.Config()))
		forward.ErrorHandler = func(http.ResponseWriter, *http.Request, error) {}
		server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) {
			if query := req.URL.Query(); strings.HasSuffix(req.URL.Path, "/secrets") {
				query.Set("labelSelector", "for="+name)
				req.URL.RawQuery = query.Encode()
			}
			forward.ServeHTTP(out, req)
		}))
		w.t.Cleanup(server.Close)
		return &rest.Config{Host: server.URL}
	}
	sync = func(more ...string) { w.local.SyncYAML(state + secrets + documents(more...)) }
	sync()
	return view("a"), view("b"), toEast, sync
}

// proxiesOn returns, for each node, one that gives versions when it resumes and one that gives only names.
func (w world) proxiesOn(r servetest.Replica, nodes ...string) (proxies []*xdstest.Proxy) {
	for _, release := range []ztunnel.Release{ztunnel.Newest, 30} {
		for _, node := range nodes {
			p := xdstest.Dial(w.t, r.XDSAddr(), node)
			p.Release = release
			p.Subscribe(cache.Address, cache.Authorization)
			p.Until(cache.Address)
			proxies = append(proxies, p)
		}
	}
	return proxies
}

func move(p *xdstest.Proxy, to servetest.Replica) {
	p.Redial(to.XDSAddr())
	p.Subscribe(cache.Address, cache.Authorization)
}

// awaitSame waits until a proxy holds what a new one is given.
func (w world) awaitSame(p *xdstest.Proxy, r servetest.Replica) {
	w.t.Helper()
	fresh := xdstest.Connect(w.t, r.XDSAddr(), p.Node)
	defer fresh.Close()
	p.Await(func() error { return cmp.Or(p.Differences(fresh.State), p.CheckIndexes()) })
}

func neverRead(w world) {
	const onlyThere, cart = "shop/stock.shop.svc.cluster.local", "shop/cart.shop.svc.cluster.local"
	for _, network := range []string{"here", "there"} {
		others := documents(service("shop/stock", "10.96.2.2", true), pod("shop/stock-1", "stock", "east-1", "10.1.1.2"),
			service("shop/cart", "10.96.2.3", true), pod("shop/cart-1", "cart", "east-1", "10.1.1.1"))
		w.east.SyncYAML(webPods(network, 1, 2) + "\n" + others)
		viewA, viewB, toEast, sync := w.twoWays(localBase)
		sync(service("shop/cart", "10.96.1.3", true), pod("shop/gone-1", "gone", "node-2", "10.0.0.9"), service("bank/gone", "10.96.1.9", false))
		a := w.start(viewA, replica.Config{})
		proxies := w.proxiesOn(a, "node-1")
		toEast.Cut()
		sync(service("shop/cart", "10.96.1.3", true), policy("shop/first"))
		b := w.start(viewB, replica.Config{})
		w.awaitState(b, watcher.RemoteUnreachable, "cannot read")

		endpoint := map[string]string{"here": eastPod("web-2"), "there": horizon + web}[network]
		keeps := func(p *xdstest.Proxy) func() error {
			return func() error {
				if s := p.Services[web]; len(s.GetAddresses()) != 2 || network == "there" && len(s.GetSubjectAltNames()) != 2 {
					return fmt.Errorf("the Service has gone back to %v", s)
				}
				return holds(p, endpoint, onlyThere, "NetworkGateway/there/198.51.100.1/0")
			}
		}
		for _, p := range proxies {
			move(p, b)
			w.await(p, keeps(p), "shop/first", "-Kubernetes//Pod/shop/gone-1", "-bank/gone.bank.svc.cluster.local")
		}
		// A local change to a global Service does not wait. Endpoints that it leaves with no identity go.
		sync(service("shop/cart", "10.96.1.4", true), policy("shop/second"))
		for _, p := range proxies {
			w.await(p, keeps(p), "shop/second", "-"+horizon+cart)
			p.Await(func() error {
				if got := p.Services[cart].GetAddresses(); len(got) != 1 || got[0].GetAddress()[3] != 4 {
					return fmt.Errorf("cart has the addresses %v", got)
				}
				return keeps(p)()
			})
		}

		// East comes back with more than one batch takes.
		more := []string{webPods(network, 2, 3)}
		for i := range 70 {
			more = append(more, service(fmt.Sprint("shop/s", i), fmt.Sprint("10.96.3.", i+1), true))
		}
		w.east.SyncYAML(documents(more...))
		toEast.Reset()
		for _, p := range proxies {
			w.await(p, func() error {
				if network == "there" && (len(p.Services[web].GetSubjectAltNames()) != 2 || p.Workloads[endpoint].GetCapacity().GetValue() != 2) {
					return fmt.Errorf("it holds a part of east: %v and %v", p.Services[web], p.Workloads[endpoint])
				}
				return holds(p, endpoint)
			}, "-"+onlyThere, "-"+eastPod("web-1"))
			w.awaitSame(p, b)
		}
		a.Stop()
		b.Stop()
	}
}

// unreadTwin has a local pod land on a proxy's node before it resumes, and another after.
func unreadTwin(w world) {
	db := func(n int, node, prefix string) string {
		return pod(fmt.Sprint("shop/db-", n), "db", node, fmt.Sprint(prefix, 10+n))
	}
	w.east.SyncYAML(documents(onNetwork("here"), db(0, "node-1", "10.1.0."), db(1, "node-1", "10.1.0."), db(2, "node-1", "10.1.0.")))
	viewA, viewB, toEast, sync := w.twoWays(localBase)
	a := w.start(viewA, replica.Config{})
	proxies := w.proxiesOn(a, "node-1")
	a.Stop()
	toEast.Cut()
	local := []string{db(0, "node-1", "10.0.0."), db(2, "node-2", "10.0.0.")}
	sync(local...)
	b := w.start(viewB, replica.Config{})
	for _, p := range proxies {
		move(p, b)
		w.await(p, func() error { return holds(p, eastPod("db-1"), eastPod("db-2")) }, "Kubernetes//Pod/shop/db-0", "-"+eastPod("db-0"))
	}
	sync(append(local, db(1, "node-1", "10.0.0."))...)
	for _, p := range proxies {
		w.await(p, func() error { return holds(p, eastPod("db-2")) }, "Kubernetes//Pod/shop/db-1", "-"+eastPod("db-1"))
	}
	toEast.Reset()
	for _, p := range proxies {
		w.await(p, nil, eastPod("db-0"), eastPod("db-1"))
		w.awaitSame(p, b)
	}
}

// onDemand subscribes a proxy to shop/web alone.
func onDemand(p *xdstest.Proxy) {
	req := p.First(cache.Address)
	req.ResourceNamesSubscribe = []string{web}
	p.Send(req)
	p.Subscribe(cache.Authorization)
}

// behind has a replica whose watches of east deliver nothing, and then all that they missed, in order.
func behind(w world) {
	const onlyThere = "shop/stock.shop.svc.cluster.local"
	// The pod web-5 moves to another address.
	east := func(ip string, pods ...int) string {
		return webPods("here", pods...) + "\n" + documents(pod("shop/web-5", "web", "east-1", ip))
	}
	w.east.SyncYAML(east("10.1.0.5", 1) + "\n" + documents(service("shop/stock", "10.96.2.2", true)))
	viewA, viewB, toEast, sync := w.twoWays(meshConfig + "\n" + documents(onNetwork("here"), pod("shop/web-local", "web", "node-1", "10.0.0.1")))
	global := service("shop/web", "10.96.1.1", true)
	sync(global)
	a, b := w.start(viewA, replica.Config{}), w.start(viewB, replica.Config{})
	// The proxy of a node with the name of east's is given the policies of east's pods.
	proxies := w.proxiesOn(a, "node-1", "east-1")
	var asking []*xdstest.Proxy
	for _, release := range []ztunnel.Release{ztunnel.Newest, 30} {
		p := xdstest.Dial(w.t, a.XDSAddr(), []string{"node-2", "east-1"}[len(asking)])
		p.Release = release
		onDemand(p)
		asking = append(asking, p)
	}
	all := append(asking, proxies...)
	toEast.Freeze("pods")
	toEast.Freeze("services")
	w.east.SyncYAML(east("10.1.0.5", 1, 2))
	w.east.SyncYAML(east("10.1.0.55", 3))
	newest := func(p *xdstest.Proxy) func() error {
		return func() error {
			if got := p.Workloads[eastPod("web-5")].GetAddresses(); len(got) != 1 || got[0][3] != 55 {
				return fmt.Errorf("web-5 has the addresses %v", got)
			}
			return holds(p, "-"+eastPod("web-1"), "-"+eastPod("web-2"), eastPod("web-3"), "-"+onlyThere)
		}
	}
	for _, p := range all {
		p.Await(newest(p))
	}
	// awaitLocal has a local pod arrive after some change, and so waits for what that causes.
	local := []string{global}
	awaitLocal := func(change string) {
		w.t.Helper()
		name := fmt.Sprint("shop/web-local", len(local))
		local = append(local, change)
		sync(local...)
		local = append(local, pod(name, "web", "node-3", fmt.Sprint("10.0.1.", len(local))))
		sync(local...)
		for _, p := range all {
			w.await(p, newest(p), "Kubernetes//Pod/"+name)
		}
	}
	for _, p := range proxies {
		move(p, b)
	}
	for _, p := range asking {
		p.Redial(b.XDSAddr())
		onDemand(p)
	}
	awaitLocal(policy("istio-system/local"))
	awaitLocal(strings.Replace(policy("shop/selects"), "spec: {}", "spec: {selector: {matchLabels: {app: web}}}", 1))
	for _, p := range proxies[:1] {
		w.await(p, newest(p), "istio-system/local", "shop/selects")
	}

	toEast.Reset()
	w.east.SyncYAML(east("10.1.0.55", 3, 4))
	for _, p := range all {
		w.await(p, newest(p), eastPod("web-4"))
	}
	for _, p := range proxies {
		w.awaitSame(p, b)
	}
}

// late has a replica start while east is unreachable and west is slow. West's first state must not
// take east from the proxies, unless it brings them endpoints that need its identities.
func late(w world) {
	const cart = "shop/cart.shop.svc.cluster.local"
	const westward = "west/SplitHorizonWorkload/istio-system/edge/198.51.100.1/"
	cartPod := func(account string) string { return "\n" + documents(pod("shop/cart-1", account, "node", "10.1.1.1")) }
	far := func(network string, pods ...int) string {
		return strings.Replace(webPods(network, pods...), "network: there}},\n spec", "network: "+network+"}},\n spec", 1) + "\n" + documents(service("shop/cart", "10.96.2.3", true))
	}
	for _, resumeFirst := range []bool{true, false} {
		w.east.SyncYAML(far("there", 1) + cartPod("east"))
		w.west.SyncYAML(far("west", 2))
		secrets, toWest := w.relayed("west", w.west)
		viewA, viewB, toEast, sync := w.twoWays(localBase + secrets)
		a := w.start(viewA, replica.Config{})
		proxies := w.proxiesOn(a, "node-1")
		a.Stop()
		w.west.SyncYAML(far("west", 2) + cartPod("west"))
		toEast.Cut()
		toWest.Cut()
		b := w.startWithin(viewB, time.Millisecond, replica.Config{})
		keeps := func(p *xdstest.Proxy) func() error {
			return func() error {
				if s := p.Services[web]; len(s.GetAddresses()) != 3 || len(s.GetSubjectAltNames()) != 2 {
					return fmt.Errorf("the Service has gone back to %v", s)
				} else if sans := fmt.Sprint(p.Services[cart].GetSubjectAltNames()); p.Workloads[westward+cart] != nil && !strings.Contains(sans, "/sa/west") {
					return fmt.Errorf("it has endpoints in west, and the identities %s", sans)
				}
				return holds(p, horizon+web, westward+web)
			}
		}
		if sync(policy("shop/first")); !resumeFirst {
			toWest.Reset()
			w.await(xdstest.Connect(w.t, b.XDSAddr(), "node-2"), nil, westward+cart)
		}
		for _, p := range proxies {
			move(p, b)
			w.await(p, keeps(p), "shop/first")
		}
		toWest.Reset()
		for _, p := range proxies {
			w.await(p, keeps(p), westward+cart, "-"+horizon+cart)
		}
		sync(policy("shop/second"))
		for _, p := range proxies {
			w.await(p, keeps(p), "shop/second")
		}
		toEast.Reset()
		for _, p := range proxies {
			w.await(p, keeps(p), horizon+cart)
			w.awaitSame(p, b)
		}
		b.Stop()
	}
}

// sharedNetwork has east and west on one other network. Nothing changes, but the new replica cannot reach east.
func sharedNetwork(w world) {
	for _, westGateway := range []string{"198.51.100.1", "198.51.100.2"} {
		w.east.SyncYAML(webPods("there", 1, 2, 3))
		w.west.SyncYAML(strings.NewReplacer("198.51.100.1", westGateway, "10.96.2.1", "10.96.3.1").Replace(webPods("there", 4)))
		secrets, _ := w.relayed("west", w.west)
		viewA, viewB, toEast, sync := w.twoWays(localBase + secrets)
		a := w.start(viewA, replica.Config{})
		proxies := w.proxiesOn(a, "node-1")
		a.Stop()
		toEast.Cut()
		sync(pod("shop/mark-1", "mark", "node-2", "10.0.0.9"))
		b := w.start(viewB, replica.Config{})
		for _, p := range proxies {
			move(p, b)
			w.await(p, func() error {
				if s, h := p.Services[web], p.Workloads[horizon+web]; len(s.GetAddresses()) != 3 || len(s.GetSubjectAltNames()) != 4 || h.GetCapacity().GetValue() != 4 {
					return fmt.Errorf("it has gone back to %v and %v", s, h)
				}
				return nil
			}, "Kubernetes//Pod/shop/mark-1")
		}
		toEast.Reset()
		fresh := xdstest.Connect(w.t, b.XDSAddr(), "node-2")
		fresh.Await(func() error {
			if s := fresh.Services[web]; len(s.GetAddresses()) != 3 {
				return fmt.Errorf("the replica has %v", s)
			}
			return nil
		})
		sync()
		for _, p := range proxies {
			w.await(p, nil, "-Kubernetes//Pod/shop/mark-1")
			w.awaitSame(p, b)
		}
		b.Stop()
	}
}
