package cli_test

import (
	"encoding/json"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/analysis/diff"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

var emptySelectorDeny = manifest("AuthorizationPolicy", "shop/no-guest", "",
	"spec: {selector: {}, action: DENY, rules: [{from: [{source: {namespaces: [guest]}}]}]}")

func entryManifest(name, meta, spec string) string {
	return strings.Replace(manifest("ServiceEntry", "shop/"+name, meta, "spec: {"+spec+"}"), "apiVersion: v1", "apiVersion: networking.istio.io/v1", 1)
}

// departing has a policy that differs in a field, one that istiod lacks, a workload
// that lists it, and a service that is closed.
var departing = ambientShop + podManifest("shop/db", "n1", 1, "labels: {app: db}") + emptySelectorDeny +
	manifest("AuthorizationPolicy", "shop/ask", "", "spec: {selector: {matchLabels: {app: db}}, action: CUSTOM, rules: [{}]}") +
	manifest("AuthorizationPolicy", "shop/l7", "", "spec: {targetRefs: [{kind: Service, name: db}]}") +
	manifest("Service", "shop/db", "labels: {istio.io/use-waypoint: gone}", "spec: {clusterIP: 10.96.0.9, ports: [{port: 80}]}")

// serveState returns the address of a replica, and a function that replaces its objects.
func serveState(t *testing.T, asIstiod bool, state string) (addr string, replace func(string)) {
	t.Helper()
	path := saved(t, state)
	w, err := watcher.NewManifests(path, watcher.Options{Reader: fact.Reader{MatchIstiod: asIstiod}, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	return servetest.Start(t, w, replica.Config{Pushgen: pushgen.Options{MatchIstiod: asIstiod}}).XDSAddr(), func(state string) {
		if err := os.Rename(saved(t, state), path); err != nil {
			t.Fatal(err)
		}
	}
}

// differences runs a diff, and returns "reason kind name fields" for each difference, sorted.
func differences(t *testing.T, line string, code int) (all []string) {
	t.Helper()
	var found []diff.Difference
	if err := json.Unmarshal([]byte(says(t, line+" --grace 10ms -o json", code).stdout.String()), &found); err != nil {
		t.Fatal(err)
	}
	for _, d := range found {
		text := string(d.Expected) + " " + d.Kind + " " + d.Name + " " + string(d.Only)
		for _, f := range d.Fields {
			text += f.Path + " "
		}
		all = append(all, strings.TrimSpace(text))
	}
	slices.Sort(all)
	return all
}

func TestDiffTellsIntendedDifferencesFromRealOnes(t *testing.T) {
	ours, _ := serveState(t, false, departing)
	against := func(asIstiod bool, state string) string {
		theirs, _ := serveState(t, asIstiod, state)
		return "diff --server " + ours + " --against " + theirs
	}
	intended := []string{
		"strict-policy Authorization shop/ask ours",
		"strict-policy Authorization shop/no-guest scope",
		"strict-policy Service shop/db.shop.svc.cluster.local waypoint",
		"strict-policy Workload Kubernetes//Pod/shop/db authorization_policies",
	}
	same := against(true, departing)
	if got := differences(t, same, 0); !slices.Equal(got, intended) {
		t.Errorf("got %q, want %q", got, intended)
	}
	says(t, same+" --grace 1h", 0, "Intended, by --strict-policy: Authorization shop/no-guest differs", "Lasting differences: 0. Expected differences: 4.")
	if got := differences(t, against(false, departing), 0); len(got) > 0 {
		t.Errorf("got %q against another replica of ambit", got)
	}

	for want, state := range map[string]string{
		"Authorization shop/no-guest groups":                      strings.Replace(departing, "[guest]", "[other]", 1),
		"Authorization shop/no-guest ours":                        strings.Replace(departing, emptySelectorDeny, "", 1),
		"Authorization shop/ask action":                           strings.Replace(departing, "CUSTOM", "ALLOW", 1),
		"Workload Kubernetes//Pod/shop/db authorization_policies": departing + denyManifest("shop/more", "db", 22),
	} {
		if got := differences(t, against(true, state), 1); !slices.Contains(got, want) || !slices.Contains(got, intended[2]) {
			t.Errorf("got %q, want %q as a real difference beside the intended ones", got, want)
		}
	}
}

func TestDiffWatchFollowsWhatIsIntended(t *testing.T) {
	ours, replaceOurs := serveState(t, false, ambientShop)
	theirs, replaceTheirs := serveState(t, true, ambientShop)
	watch := func(grace string) *invocation {
		in := invoke(t, "diff --watch -o json --server "+ours+" --against "+theirs+" --grace "+grace)
		in.stderr.await(t, "comparing")
		return in
	}
	const intended = `{"type":"EXPECTED","kind":"Authorization","name":"shop/no-guest","fields":[{"path":"scope"`
	in := watch("10ms")
	replaceOurs(departing)
	replaceTheirs(departing)
	in.stdout.await(t, intended)
	in.stdout.await(t, `{"type":"EXPECTED","kind":"Service"`)

	patient := watch("1h")
	patient.stdout.await(t, intended)
	patient.interrupt()
	if err := patient.said(0, `"lasting":0,"pending":0,"expected":4`); err != nil {
		t.Error(err)
	}

	replaceTheirs(departing + denyManifest("shop/more", "db", 22))
	in.stdout.await(t, `{"type":"DIFFERENCE","kind":"Workload","name":"Kubernetes//Pod/shop/db","fields":[{"path":"authorization_policies","ours":"[\"shop/ask\"]","theirs":"[\"shop/more\"]"}]}`)
	in.interrupt()
	if code := in.wait(); code != 1 {
		t.Errorf("got status %d after a real difference", code)
	}
}

func TestDiffAgainstAnOlderIstiod(t *testing.T) {
	const port = "ports: [{name: http, number: 80, protocol: HTTP}]"
	pod := strings.Replace(podManifest("shop/db", "n1", 1, "labels: {app: db}"), "image: i", "image: i, ports: [{name: http, containerPort: 8080}]", 1)
	ours, _ := serveState(t, false, pod+
		entryManifest("plain", "", "hosts: [a.example], addresses: [192.0.2.1], workloadSelector: {labels: {app: db}}, "+port)+
		entryManifest("range", "", "hosts: [b.example], addresses: [198.51.100.0/24]")+
		entryManifest("first", "", "hosts: [c.example], resolution: STATIC")+entryManifest("second", "", "hosts: [c.example], resolution: STATIC"))
	served, err := client.Fetch(t.Context(), client.Config{Server: ours})
	if err != nil {
		t.Fatal(err)
	}
	// This is what istiod 1.27 makes of those objects.
	theirs := startStub(t, "127.0.0.1:0", nil)
	plain := &workload.Service{
		Name: "plain", Namespace: "shop", Hostname: "a.example",
		Addresses: []*workload.NetworkAddress{{Address: []byte{192, 0, 2, 1}}}, Ports: []*workload.Port{{ServicePort: 80, TargetPort: 80}},
	}
	theirs.set("shop/a.example", plain)
	theirs.set("shop/c.example", &workload.Service{Name: "second", Namespace: "shop", Hostname: "c.example"})
	db := served[0].Workload
	db.Services["shop/a.example"].Ports[0].TargetPort = 80
	theirs.set(db.GetUid(), db)

	command := "diff --grace 10ms --server " + ours + " --against " + theirs.addr
	says(t, command+" --against-version 1.27.9", 0, "Expected of this istiod's version: Service shop/b.example is only in ours", "Expected differences: 4.")
	says(t, command+" --against-version 1.28", 1, "Lasting differences: 2.")
	says(t, command, 1, "Lasting differences: 4.", "!Expected")
	says(t, command+" --against-version 2", 2, "--against-version")

	plain.SubjectAltNames = []string{"other"}
	theirs.set("shop/a.example", plain)
	if got, want := differences(t, command+" --against-version 1.27", 1), "Service shop/a.example subject_alt_names"; got[0] != want || len(got) != 5 {
		t.Errorf("got %q, want %q as the one real difference", got, want)
	}
}
