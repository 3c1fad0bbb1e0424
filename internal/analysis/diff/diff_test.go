package diff

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

func parse[M proto.Message](m M, text string) M {
	if err := prototext.Unmarshal([]byte(text), m); err != nil {
		panic(err)
	}
	return m
}

func pod(text string) []client.Resource {
	return []client.Resource{{Name: "r", Version: text, Workload: parse(&workload.Workload{}, text)}}
}

func service(text string) []client.Resource {
	return []client.Resource{{Name: "r", Service: parse(&workload.Service{}, text)}}
}

func policy(text string) []client.Resource {
	return []client.Resource{{Name: "r", Authorization: parse(&security.Authorization{}, text)}}
}

func TestCompare(t *testing.T) {
	const one, two = `"\x0a\x00\x00\x01"`, `"\x0a\x00\x00\x02"`
	newer := pod(``)
	newer[0].Workload.ProtoReflect().SetUnknown([]byte{0xf8, 0x07, 0x01})
	for _, tc := range []struct {
		ours, theirs []client.Resource
		want         string
	}{
		{pod(`authorization_policies:["a","b"]`), pod(`authorization_policies:["b","a"]`), ``},
		{
			policy(`groups{} groups{rules{matches{destination_ports:[1,2]} matches{namespaces{exact:"a"}}}}`),
			policy(`groups{rules{matches{namespaces{exact:"a"}} matches{destination_ports:[2,1]}}} groups{}`), ``,
		},
		{policy(`groups{}`), policy(``), `Authorization r: groups is [{}] in ours and [] in theirs`},
		{service(``), policy(``), `Authorization r: only in theirs Service r: only in ours`},
		{pod(`authorization_policies:["a","a","b"]`), pod(`authorization_policies:["c","b","a"]`), `Workload r: authorization_policies is ["a"] in ours and ["c"] in theirs`},
		{pod(`addresses:[` + one + `,` + two + `]`), pod(`addresses:[` + two + `,` + one + `]`), `Workload r: addresses is [10.0.0.1, 10.0.0.2] in ours and [10.0.0.2, 10.0.0.1] in theirs`},
		{service(`addresses{address:` + one + ` length:0}`), service(`addresses{address:` + one + `}`), `Service r: addresses is [{address: 10.0.0.1, length: 0}] in ours and [{address: 10.0.0.1}] in theirs`},
		{service(`load_balancing{routing_preference:[ZONE,NODE]}`), service(`load_balancing{routing_preference:[NODE,ZONE]}`), `Service r: load_balancing.routing_preference is [ZONE, NODE] in ours and [NODE, ZONE] in theirs`},
		{pod(`status:UNHEALTHY locality{}`), pod(``), `Workload r: status is UNHEALTHY in ours and HEALTHY in theirs; locality is {} in ours and (unset) in theirs`},
		{pod(`services{key:"a" value{ports{service_port:1}}}`), pod(`services{key:"a" value{}} services{key:"b" value{}}`), `Workload r: services["a"].ports is [{service_port: 1}] in ours and [] in theirs; services["b"] is (unset) in ours and {} in theirs`},
		{pod(``), newer, `Workload r: (unknown fields) is (unset) in ours and 0xf80701 in theirs`},
	} {
		if got := fmt.Sprint(Compare(tc.ours, tc.theirs)); got != "["+tc.want+"]" {
			t.Errorf("got  %s\nwant [%s]", got, tc.want)
		}
	}
}

var id = ID{"Workload", "r"}

func at(ms int) time.Time { return time.Unix(1, 0).Add(time.Duration(ms) * time.Millisecond) }

func version(n int, cluster string) proto.Message {
	return &workload.Workload{Node: fmt.Sprint(n), ClusterId: cluster}
}

// The resource changes every 10 ms and their side is 55 ms behind, so the two are never equal.
func TestLagUnderChurnIsNoDifference(t *testing.T) {
	for theirCluster, want := range map[string]string{
		"a": `[]`,
		"b": `[Workload r: cluster_id is "a" in ours and "b" in theirs]`,
	} {
		tr := newTracker()
		tr.set(0, id, version(0, "a"), at(0))
		tr.compareAll(at(0))
		var found []Difference
		races := 0
		for n := 1; n < 3*maxHistory; n++ {
			tr.set(0, id, version(n, "a"), at(10*n))
			if n > 5 && n%2 == 0 { // it also merges changes
				if race, _ := tr.set(1, id, version(n-5, theirCluster), at(10*n+5)); race != nil {
					if races++; race.First != Ours || race.Lead != 55*time.Millisecond {
						t.Fatalf("change %d: got %+v", n, race)
					}
				}
			}
			found = append(found, tr.lasting(at(10*n-200))...)
		}
		if got := fmt.Sprint(found); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if theirCluster == "a" && (races < maxHistory || tr.due(at(0))) {
			t.Errorf("got %d races; the first difference is still open: %t", races, tr.due(at(0)))
		}
	}
}

func TestStuckSideIsReportedOnceAndResolves(t *testing.T) {
	tr := newTracker()
	tr.set(0, id, version(0, ""), at(0))
	tr.set(1, id, version(0, ""), at(0))
	tr.compareAll(at(0))
	var found []Difference
	for n := 1; n <= 50; n++ {
		tr.set(0, id, version(n, ""), at(10*n))
		found = append(found, tr.lasting(at(10*n-200))...)
	}
	if got, want := fmt.Sprint(found), `[Workload r: node is "21" in ours and "0" in theirs]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if _, resolved := tr.set(1, id, version(50, ""), at(600)); resolved == nil || len(tr.open) > 0 {
		t.Errorf("resolved is %v with %d disputes open", resolved, len(tr.open))
	}
	tr.set(1, id, nil, at(700))
	if race, _ := tr.set(0, id, nil, at(703)); race == nil || *race != (Race{id, true, Theirs, 3 * time.Millisecond}) {
		t.Errorf("removal: got %+v", race)
	}
}

func TestTimeAwayDoesNotCount(t *testing.T) {
	tr := newTracker()
	tr.compareAll(at(0))
	tr.set(0, id, version(1, ""), at(10))
	tr.compareAll(at(5000))
	if found := tr.lasting(at(4900)); len(found) > 0 {
		t.Errorf("got %v", found)
	}
	if race, _ := tr.set(1, id, version(1, ""), at(5001)); race != nil {
		t.Errorf("got %+v", race)
	}
}
