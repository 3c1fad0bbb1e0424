package differential_test

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/lab/istiod"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/replica/controllers"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

func startWritingIstiod(t *testing.T, cluster *kubetest.Cluster) *istiod.Process {
	t.Helper()
	p, err := istiod.Start(cluster.Kubeconfig(), "ENABLE_LEADER_ELECTION=true", "AMBIENT_ENABLE_STATUS=true", "POD_NAME=istiod")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Stop)
	return p
}

func startWritingAmbit(t *testing.T, cluster *kubetest.Cluster) servetest.Replica {
	return (&rig{t: t, cluster: cluster}).startAmbit(replica.Config{Pushgen: pushgen.Options{MatchIstiod: true}, Cluster: cluster.Config(), Controllers: true})
}

type written struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Addresses  []fact.HostAddress
		Conditions []struct{ Type, Status, Reason, Message string }
	}
}

// statuses returns a summary of each object that has any, by its key.
func statuses(t *testing.T, cluster *kubetest.Cluster, summary func(written) []string) map[string][]string {
	t.Helper()
	api, err := kubeapi.New(cluster.Config())
	if err != nil {
		t.Fatal(err)
	}
	all := map[string][]string{}
	for _, kind := range fact.StatusKinds {
		list, err := kubeapi.Get[struct{ Items []written }](t.Context(), api, kinds.Named(kind).Path("v1", ""))
		if err != nil {
			t.Fatal(err)
		}
		for _, o := range list.Items {
			if words := summary(o); len(words) > 0 {
				all[fact.Key{Kind: kind, Namespace: o.Namespace, Name: o.Name}.String()] = slices.Sorted(slices.Values(words))
			}
		}
	}
	return all
}

func reasons(o written) (words []string) {
	for _, c := range o.Status.Conditions {
		words = append(words, fmt.Sprintf("%s=%s/%s", c.Type, c.Status, c.Reason))
	}
	return words
}

// outline has ranges in the place of addresses, since istiod takes entries in no order.
func outline(o written) []string {
	words := reasons(o)
	for _, a := range o.Status.Addresses {
		for _, pool := range []netip.Prefix{controllers.DefaultIPv4, controllers.DefaultIPv6} {
			if ip, _ := netip.ParseAddr(a.Value); pool.Contains(ip) {
				a.Value = pool.String()
			}
		}
		words = append(words, a.Host+"="+a.Value)
	}
	return words
}

// TestStatuses plays the conformance scenarios to two clusters, and compares what is written to them.
func TestStatuses(t *testing.T) {
	ours, theirs := startCluster(t), startCluster(t)
	ours.Sync(nil)
	theirs.Sync(nil)
	ambit := startWritingAmbit(t, ours)
	process := startWritingIstiod(t, theirs)
	files, err := filepath.Glob("../../testdata/conformance/*/*.yaml")
	if err != nil || len(files) == 0 {
		t.Fatalf("found no scenario: %v", err)
	}
	files = slices.DeleteFunc(files, func(file string) bool { return strings.Contains(file, "/multi-") })
	compared, before := 0, []*unstructured.Unstructured(nil)
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		objects, err := kubetest.Parse(text)
		if err != nil {
			t.Fatalf("%s: %v", file, err)
		}
		skipped := map[string]bool{}
		for _, u := range objects {
			if u.GetKind() == string(fact.KindServiceEntry) {
				delete(u.Object, "status")
				// istiod writes the conditions of whichever host it takes last.
				hosts, _, _ := unstructured.NestedStringSlice(u.Object, "spec", "hosts")
				skipped[keyOf(u).String()] = len(hosts) > 1 && strings.Contains(strings.Join(hosts, ""), "*")
			}
		}
		// An update by Sync erases the status, which istiod would not write again. So the object is replaced.
		kept := slices.DeleteFunc(slices.Clone(objects), func(u *unstructured.Unstructured) bool {
			return slices.Contains(fact.StatusKinds, keyOf(u).Kind) && !slices.ContainsFunc(before, func(old *unstructured.Unstructured) bool { return cmp.Equal(old, u) })
		})
		for _, state := range [][]*unstructured.Unstructured{kept, objects} {
			ours.Sync(state)
			theirs.Sync(state)
		}
		before = objects
		var got map[string][]string
		agreeing, hides := 0, strings.Contains(string(text), "discoverySelectors")
		err = poll(45*time.Second, func() error {
			if !process.Running() {
				process = startWritingIstiod(t, theirs)
			}
			time.Sleep(200 * time.Millisecond)
			want := statuses(t, theirs, outline)
			got = statuses(t, ours, outline)
			for _, f := range ambit.Findings() {
				if f.Code == "conflict" { // istiod writes nothing to an entry that loses its hosts
					delete(got, f.Object)
					delete(want, f.Object)
				}
			}
			for key, words := range got {
				// Of the policies that ztunnel is not given, istiod writes to only one. And an object may
				// arrive before the selectors that hide it.
				if skipped[key] || slices.Contains(words, "ZtunnelAccepted=False/UnsupportedValue") && !slices.Equal(want[key], words) || hides && want[key] == nil {
					delete(got, key)
					delete(want, key)
				}
			}
			// istiod also leaves its conditions on an entry that it no longer serves.
			maps.DeleteFunc(want, func(key string, _ []string) bool {
				return got[key] == nil && (hides || strings.Contains(string(text), "visibility: NONE") && strings.HasPrefix(key, "ServiceEntry"))
			})
			if diff := cmp.Diff(want, got); diff != "" {
				agreeing = 0
				return fmt.Errorf("%s (-istiod +ambit):\n%s", file, diff)
			} else if agreeing++; agreeing < 3 {
				return errors.New("either may not have written yet")
			}
			return nil
		})
		if compared += len(got); err != nil {
			t.Error(err)
		}
	}
	if t.Logf("compared %d statuses in %d steps", compared, len(files)); compared == 0 {
		t.Error("nothing was written")
	}
}

const sideBySide = `
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: istio-revision-tag-default, labels: {istio.io/rev: default, istio.io/tag: default}}
---
apiVersion: v1
kind: Service
metadata: {name: web, labels: {istio.io/use-waypoint: none-such}}
spec: {ports: [{port: 80}]}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: l7}
spec: {rules: [{to: [{operation: {methods: [GET]}}]}]}
`

// TestSideBySide moves both jobs from ambit to istiod and back, with both running.
func TestSideBySide(t *testing.T) {
	cluster, state := startCluster(t), sideBySide
	await := func(what string, holds func() bool) {
		t.Helper()
		if err := poll(waitTimeout, func() error { return map[bool]error{false: errors.New(what)}[holds()] }); err != nil {
			t.Fatalf("it never came about that %v", err)
		}
	}
	owners := map[string]string{}
	// addEntry checks the addresses, and that nothing is written for two renewals of the locks.
	addEntry := func(name string) {
		t.Helper()
		state += fmt.Sprintf("---\n{apiVersion: networking.istio.io/v1, kind: ServiceEntry, metadata: {name: %s}, spec: {hosts: [%[1]s.test], resolution: DNS}}\n", name)
		cluster.SyncYAML(state)
		await(name+" has addresses", func() bool { return len(statuses(t, cluster, outline)["ServiceEntry default/"+name]) == 2 })
		time.Sleep(3 * time.Second)
		version := func(o written) []string { return []string{o.ResourceVersion} }
		before := statuses(t, cluster, version)
		time.Sleep(16 * time.Second)
		if diff := cmp.Diff(before, statuses(t, cluster, version)); diff != "" || len(statuses(t, cluster, reasons)) != 2 {
			t.Errorf("the conditions are %v, and a quiet cluster was written to:\n%s", statuses(t, cluster, reasons), diff)
		}
		had := maps.Clone(owners)
		statuses(t, cluster, func(o written) []string {
			for _, a := range o.Status.Addresses {
				if other := owners[a.Value]; other != "" && other != a.Host {
					t.Errorf("%s went from %s to %s", a.Value, other, a.Host)
				}
				owners[a.Value] = a.Host
				delete(had, a.Value)
			}
			return nil
		})
		if len(had) > 0 {
			t.Errorf("these addresses have changed: %v", had)
		}
	}
	// The message shows whose a condition is.
	writtenBy := func(name string) {
		t.Helper()
		await(name+" writes the conditions", func() bool {
			all := statuses(t, cluster, func(o written) []string { return []string{fmt.Sprint(o.Status.Conditions)} })
			return strings.Contains(all["AuthorizationPolicy default/l7"][0], "rules[0]") == (name == "ambit")
		})
	}

	cluster.SyncYAML(state)
	ambit := startWritingAmbit(t, cluster)
	leads := func(want bool) {
		t.Helper()
		await(fmt.Sprint("ambit's leading is ", want), func() bool {
			return !slices.ContainsFunc(ambit.Controllers.Stats(), func(s controllers.Stats) bool { return s.Leading != want })
		})
	}
	leads(true)
	addEntry("by-ambit")
	writtenBy("ambit")
	process := startWritingIstiod(t, cluster)
	leads(false)
	writtenBy("istiod")
	addEntry("by-istiod")
	process.Stop()
	leads(true)
	writtenBy("ambit")
	addEntry("by-ambit-again")
}
