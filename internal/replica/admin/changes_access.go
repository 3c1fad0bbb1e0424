package admin

import (
	"context"
	"slices"
	"time"

	grpcstatus "google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/internal/analysis/changes"
	"github.com/ambit-mesh/ambit/internal/analysis/preview"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	// judgeFor is how long one call goes on to further batches. Each builds the mesh once more.
	judgeFor = 3 * time.Second
	// The verdicts on the last maxJudged batches are kept, each up to about maxVerdictBytes.
	maxJudged, maxVerdictBytes = 64, 64 << 10
	maxTogether                = 20
)

// judgeChanges sets the access that moved, for as many of the changes as time allows, newest
// first. The mesh of the past is today's facts, with the journal played backwards over them.
func (s *Service) judgeChanges(ctx context.Context, list []*ambitv1.Change, picked []entry) error {
	verdicts, wanted := map[uint64]*ambitv1.MovedAccess{}, map[uint64]bool{}
	for i, e := range picked {
		if verdict, known := s.judged.Get(e.batch); known {
			verdicts[e.batch] = verdict
		} else if changes.Judgeable(list[i]) {
			wanted[e.batch] = true
		}
	}
	if len(wanted) > 0 {
		done, err := begin(ctx, s.rebuilds)
		if err != nil {
			return err
		}
		defer done()
		if err := s.judgeBatches(ctx, wanted, verdicts); err != nil {
			return grpcstatus.FromContextError(err).Err()
		}
	}
	for i, e := range picked {
		if verdict := verdicts[e.batch]; verdict != nil && !e.routine {
			verdict = proto.CloneOf(verdict)
			others := verdict.GetTogetherWith()
			others.Names, others.Total = slices.DeleteFunc(others.GetNames(), func(name string) bool { return name == e.key.String() }), others.GetTotal()-1
			list[i].Access = verdict
		}
	}
	return nil
}

func (s *Service) judgeBatches(ctx context.Context, wanted map[uint64]bool, verdicts map[uint64]*ambitv1.MovedAccess) error {
	facts := map[fact.Key]fact.Fact{}
	for _, c := range append(s.parts.Watcher.Facts(), s.parts.Watcher.RemoteFacts()...) {
		facts[c.Key] = c.Fact
	}
	var entries []entry
	var routineSince int64
	s.parts.View(func(*pushgen.Generator) {
		j := &s.parts.History.journal
		entries, routineSince = make([]entry, 0, j.edits.len+j.routine.len), j.routine.since
		for e := range j.newestFirst() {
			entries = append(entries, *e)
		}
	})

	for start := time.Now(); len(entries) > 0 && len(wanted) > 0 && time.Since(start) < judgeFor; {
		n := 1
		for n < len(entries) && entries[n].batch == entries[0].batch {
			n++
		}
		batch, id := entries[:n], entries[0].batch
		entries = entries[n:]
		var edits []fact.Change
		for _, e := range batch {
			if !e.routine {
				facts[e.key], edits = e.before, append(edits, fact.Change{Key: e.key, Fact: e.after})
			}
		}
		if wanted[id] {
			verdict, err := s.judgeEdits(ctx, facts, edits)
			if err != nil {
				return err
			}
			verdict.LaterPods, verdicts[id] = batch[0].at < routineSince, verdict
			s.judged.Add(id, verdict)
			delete(wanted, id)
		}
		for _, e := range batch {
			facts[e.key] = e.before
		}
	}
	return nil
}

func (s *Service) judgeEdits(ctx context.Context, facts map[fact.Key]fact.Fact, edits []fact.Change) (*ambitv1.MovedAccess, error) {
	before := make([]fact.Change, 0, len(facts))
	for key, f := range facts {
		if f != nil {
			before = append(before, fact.Change{Key: key, Fact: f})
		}
	}
	moved, err := preview.Between(ctx, before, edits, s.parts.Pushgen)
	if err != nil {
		return nil, err
	}
	names := make([]string, len(edits))
	for i, c := range edits {
		names[i] = c.Key.String()
	}
	out, size := &ambitv1.MovedAccess{TogetherWith: status.FirstNames(names, maxTogether), Truncated: moved.GetTruncated()}, 0
	for _, change := range moved.GetAccess() {
		if size > maxVerdictBytes {
			out.Truncated = true
			break
		}
		out.Changes, size = append(out.Changes, change), size+proto.Size(change)
	}
	return out, nil
}
