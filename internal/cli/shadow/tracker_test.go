package shadow

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/internal/analysis/diff"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

var id = diff.ID{Kind: "Workload", Name: "r"}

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
		var found []diff.Difference
		races := 0
		for n := 1; n < 3*maxHistory; n++ {
			tr.set(0, id, version(n, "a"), at(10*n))
			if n > 5 && n%2 == 0 { // it also merges changes
				if race, _ := tr.set(1, id, version(n-5, theirCluster), at(10*n+5)); race != nil {
					if races++; race.First != diff.Ours || race.Lead != seconds(55*time.Millisecond) {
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
	var found []diff.Difference
	for n := 1; n <= 50; n++ {
		tr.set(0, id, version(n, ""), at(10*n))
		found = append(found, tr.lasting(at(10*n-200))...)
	}
	if got, want := fmt.Sprint(found), `[Workload r: node is "21" in ours and "0" in theirs]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if _, resolved := tr.set(1, id, version(50, ""), at(600)); !resolved || len(tr.open) > 0 {
		t.Errorf("resolved is %v with %d mismatches open", resolved, len(tr.open))
	}
	tr.set(1, id, nil, at(700))
	if got, _ := tr.set(0, id, nil, at(703)); got == nil || *got != (race{id, true, diff.Theirs, seconds(3 * time.Millisecond)}) {
		t.Errorf("removal: got %+v", got)
	}
}

func TestTimeDisconnectedDoesNotCount(t *testing.T) {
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
