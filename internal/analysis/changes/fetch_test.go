package changes

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

var epoch = time.Unix(1e9, 0)

func at(millis int) *timestamppb.Timestamp {
	return timestamppb.New(epoch.Add(time.Duration(millis) * time.Millisecond))
}

func changeOf(name string, digest uint64, millis int) *ambitv1.Change {
	return &ambitv1.Change{Object: &ambitv1.ObjectRef{Name: name}, Digest: digest, Time: at(millis), Rollout: &ambitv1.Rollout{Acks: 1, Took: durationpb.New(time.Millisecond)}}
}

// A memory is what one replica remembers, oldest first.
type memory struct {
	replica string
	since   int
	changes []*ambitv1.Change
}

func askerOf(memories ...memory) Asker {
	return func(_ string, req *ambitv1.ChangesRequest) (answers []status.Answer[*ambitv1.ChangesResponse], _ error) {
		for _, m := range memories {
			out := &ambitv1.ChangesResponse{HistorySince: at(m.since)}
			for _, c := range slices.Backward(m.changes) {
				mark := &ambitv1.ChangeMark{Time: nanos(c.GetTime()), Object: ObjectHash(c.GetObject()), Digest: c.GetDigest()}
				if req.GetMarks() {
					out.Marks = append(out.Marks, mark)
				} else if slices.ContainsFunc(req.GetOnly(), func(m *ambitv1.ChangeMark) bool {
					return m.GetTime() == mark.GetTime() && m.GetObject() == mark.GetObject()
				}) {
					out.Changes = append(out.Changes, proto.CloneOf(c))
				}
			}
			answers = append(answers, status.Answer[*ambitv1.ChangesResponse]{Replica: m.replica, Value: out})
		}
		return answers, nil
	}
}

func TestFetchMerges(t *testing.T) {
	// p flips back and forth, and b folds two of its changes into one. b stops after the first edit of q,
	// sees s ten seconds late, and alone sees r return to a version. c started late.
	ask := askerOf(
		memory{"b", 0, []*ambitv1.Change{changeOf("p", 1, 10_002), changeOf("r", 1, 12_001), changeOf("r", 1, 14_000), changeOf("s", 1, 25_000), changeOf("p", 1, 30_005), changeOf("q", 2, 39_900)}},
		memory{"a", 5, []*ambitv1.Change{changeOf("p", 1, 10_000), changeOf("r", 1, 12_000), changeOf("s", 1, 15_000), changeOf("p", 2, 29_999), changeOf("p", 1, 30_000), changeOf("q", 2, 39_900), changeOf("q", 1, 40_000)}},
		memory{"c", 35_000, []*ambitv1.Change{changeOf("q", 1, 39_990)}})
	want := []string{
		"q 39.99s [a c] [b] 2 11ms", "q 39.9s [a b] [] 2 1ms", "p 30s [a b] [] 2 6ms", "p 29.999s [a] [] 1 1ms",
		"s 15s [a b] [] 2 10.001s", "r 14s [b] [] 1 1ms", "r 12s [a b] [] 2 2ms", "p 10s [a b] [] 2 3ms",
	}
	fetch := func(req *ambitv1.ChangesRequest) (got []string, list []*ambitv1.Change) {
		found, err := Fetch(req, nil, ask)
		if err != nil || !found.GetHistorySince().AsTime().Equal(epoch) {
			t.Fatalf("got %v and %v", found, err)
		}
		for _, c := range found.GetChanges() {
			got = append(got, fmt.Sprint(c.GetObject().GetName(), " ", timeOf(c).Sub(epoch), c.GetReplicas(), c.GetNotSeenBy(), c.GetRollout().GetAcks(), c.GetRollout().GetTook().AsDuration()))
		}
		return got, found.GetChanges()
	}
	got, list := fetch(&ambitv1.ChangesRequest{})
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
	for i, c := range list {
		if alone, _ := fetch(&ambitv1.ChangesRequest{Since: c.GetTime(), Until: timestamppb.New(timeOf(c).Add(1))}); !slices.Equal(alone, want[i:i+1]) {
			t.Errorf("asked for by its time, %q is %q", want[i], alone)
		}
	}
}

// Replicas see the same bursts up to ten seconds apart, each in its own order, and their times collide.
func TestPagesHaveEachChangeOnce(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		memories, total := []memory{{replica: "a"}, {replica: "b"}, {replica: "c"}}[:1+seed%3], 0
		clocks := make([]int, len(memories))
		for burst := range 6 {
			size := 1 + random.IntN(30)
			total += size
			for r := range memories {
				clocks[r] = max(clocks[r], burst*5000+[]int{0, 3, 10_000}[random.IntN(3)])
				for _, object := range random.Perm(size) {
					clocks[r]++
					memories[r].changes = append(memories[r].changes, changeOf(fmt.Sprint(object), uint64(burst%2), clocks[r]))
				}
			}
		}
		req, listed := &ambitv1.ChangesRequest{Limit: 1 + random.Uint32N(20)}, 0
		for listed < total {
			page, err := Fetch(req, nil, askerOf(memories...))
			if err != nil || int(page.GetTotal()) != total-listed || len(page.GetChanges()) != min(LimitOf(req), total-listed) {
				t.Fatalf("seed %d: after %d of %d, a page has %d of %d (%v)", seed, listed, total, len(page.GetChanges()), page.GetTotal(), err)
			}
			for _, c := range page.GetChanges() {
				if listed, req.Until = listed+1, c.GetTime(); int(c.GetRollout().GetAcks()) != len(memories) {
					t.Fatalf("seed %d: %v lacks the copy of a replica", seed, c)
				}
			}
		}
	}
}
