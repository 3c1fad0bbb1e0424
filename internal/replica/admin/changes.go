package admin

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ambit-mesh/ambit/internal/analysis/changes"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Changes only picks entries under the pipeline's lock, and describes them after.
func (s *Service) Changes(ctx context.Context, req *ambitv1.ChangesRequest) (*ambitv1.ChangesResponse, error) {
	if req.GetMarks() {
		return s.markChanges(ctx, req)
	}
	out, picked, err := s.listChanges(ctx, req)
	if err == nil && req.GetAccess() {
		err = s.judgeChanges(ctx, out.GetChanges(), picked)
	}
	return out, err
}

func (s *Service) listChanges(ctx context.Context, req *ambitv1.ChangesRequest) (*ambitv1.ChangesResponse, []entry, error) {
	done, err := s.beginLoaded(ctx, s.reads)
	if err != nil {
		return nil, nil, err
	}
	defer done()
	out, f := &ambitv1.ChangesResponse{}, newChangeFilter(req)
	var picked []entry
	// previous has the author of the change before each picked one, to the same object.
	var previous []fact.Author
	s.parts.View(func(gen *pushgen.Generator) {
		j := &s.parts.History.journal
		f.readNode(gen)
		awaiting := map[fact.Key]int{}
		for e := range j.newestFirst() {
			if e.details != nil {
				if i, ok := awaiting[e.key]; ok {
					previous[i] = e.details.author
					delete(awaiting, e.key)
				}
			}
			if !f.inTime(e) || !f.matches(e) {
				continue
			} else if e.routine {
				if out.Routine++; req.GetSkipRoutine() {
					continue
				}
			}
			if out.Total++; len(picked) < changes.LimitOf(req) {
				awaiting[e.key], picked, previous = len(picked), append(picked, *e), append(previous, fact.Author{})
			}
		}
		out.HistorySince, out.RoutineSince = j.reach()
	})

	fleet := s.newRollouts(req, picked)
	for i := range picked {
		c := picked[i].describe(previous[i])
		c.Rollout, out.Changes = fleet.of(&picked[i]), append(out.Changes, c)
	}
	return out, picked, nil
}

// markChanges hashes each version once, and not under the pipeline's lock.
func (s *Service) markChanges(ctx context.Context, req *ambitv1.ChangesRequest) (*ambitv1.ChangesResponse, error) {
	done, err := s.beginLoaded(ctx, s.reads)
	if err != nil {
		return nil, err
	}
	defer done()
	out, f := &ambitv1.ChangesResponse{}, newChangeFilter(req)
	var picked []entry
	s.parts.View(func(gen *pushgen.Generator) {
		j := &s.parts.History.journal
		f.readNode(gen)
		for e := range j.newestFirst() {
			if !f.matches(e) {
				continue
			} else if e.routine && f.inTime(e) {
				out.Routine++
			}
			if !e.routine || !req.GetSkipRoutine() {
				picked = append(picked, *e)
			}
		}
		out.HistorySince, out.RoutineSince = j.reach()
	})
	for _, e := range picked {
		digest, known := s.digests.Get(e.at)
		if !known {
			digest = changes.Digest(e.after)
			s.digests.Add(e.at, digest)
		}
		out.Marks = append(out.Marks, &ambitv1.ChangeMark{Time: e.at, Object: changes.ObjectHash(refOf(e.key)), Digest: digest, Routine: e.routine})
	}
	return out, nil
}

// reach returns the times from which it has every edit, and every routine change.
func (j *journal) reach() (edits, routine *timestamppb.Timestamp) {
	return timestamppb.New(time.Unix(0, j.edits.since)), timestamppb.New(time.Unix(0, j.routine.since))
}

type changeFilter struct {
	*ambitv1.ChangesRequest
	since, until int64
	// only has the objects of the marks that are asked for, by their times.
	only map[int64][]uint64
	// nodeNamespaces are those with a pod on the node that is asked about.
	nodeNamespaces map[string]bool
}

func newChangeFilter(req *ambitv1.ChangesRequest) changeFilter {
	f := changeFilter{ChangesRequest: req, only: map[int64][]uint64{}, nodeNamespaces: map[string]bool{}}
	f.since, f.until = changes.Span(req)
	for _, m := range req.GetOnly() {
		f.only[m.GetTime()] = append(f.only[m.GetTime()], m.GetObject())
	}
	return f
}

// readNode must come before matches.
func (f *changeFilter) readNode(gen *pushgen.Generator) {
	if f.GetNode() != "" {
		for _, pod := range gen.NodePods(f.GetNode()) {
			f.nodeNamespaces[pod.GetNamespace()] = true
		}
	}
}

func (f *changeFilter) inTime(e *entry) bool { return f.since <= e.at && e.at < f.until }

func (f *changeFilter) matches(e *entry) bool {
	if objects := f.only[e.at]; len(f.only) > 0 && (objects == nil || !slices.Contains(objects, changes.ObjectHash(refOf(e.key)))) {
		return false
	}
	namespace := e.key.Namespace
	if e.key.Kind == fact.KindNamespace {
		namespace = e.key.Name
	}
	return (f.GetKind() == "" || f.GetKind() == string(e.key.Kind)) && (f.GetName() == "" || f.GetName() == e.key.Name) &&
		(f.GetNamespace() == "" || f.GetNamespace() == namespace) && (f.GetNode() == "" || f.bearsOnNode(e))
}

// bearsOnNode is true of the node itself, its pods, their namespaces and policies, and what
// concerns every node alike, such as a service.
func (f *changeFilter) bearsOnNode(e *entry) bool {
	switch e.key.Kind {
	case fact.KindPod:
		on := func(version fact.Fact) bool {
			pod, _ := version.(*fact.Pod)
			return pod != nil && pod.Node == f.GetNode()
		}
		return on(e.before) || on(e.after)
	case fact.KindNode:
		return e.key.Name == f.GetNode()
	case fact.KindNamespace:
		return f.nodeNamespaces[e.key.Name]
	default:
		return e.goesTo(f.GetNode())
	}
}

// goesTo reports whether a node's proxy needs a change.
func (e *entry) goesTo(node string) bool {
	if e.details == nil || !e.details.nodesKnown {
		return true
	}
	_, found := slices.BinarySearch(e.details.nodes, node)
	return found
}

// describe is given the author of the object's change before this one, if there was one.
func (e *entry) describe(previous fact.Author) *ambitv1.Change {
	c := &ambitv1.Change{Time: timestamppb.New(time.Unix(0, e.at)), Object: refOf(e.key), Routine: e.routine}
	changes.Describe(c, e.before, e.after)
	if e.details == nil || e.after == nil || e.routine && e.key.Kind == fact.KindPod && e.before != nil {
		return c
	}
	author := e.details.author
	fresh := slices.DeleteFunc(slices.Clone(author.Managers), func(m string) bool {
		return author.Time.Equal(previous.Time) && slices.Contains(previous.Managers, m)
	})
	// An update that only removes fields leaves no trace of its manager, so the newest entry may be another's.
	const justNow = 3 * time.Second
	if !slices.ContainsFunc(c.GetFields(), func(f *ambitv1.Change_Field) bool { return len(f.GetAdded()) > 0 }) {
		if time.Unix(0, e.at).Sub(author.Time) > justNow {
			return c
		}
	} else if len(fresh) == 0 {
		fresh = author.Managers
	}
	for _, m := range fresh {
		c.Managers = append(c.Managers, sanitize.UTF8(m))
	}
	return c
}

// logChange leaves the difference to "ambit changes", since it is called under the pipeline's lock.
func (j *journal) logChange(e *entry) {
	verb := "changed"
	if e.before == nil {
		verb = "created"
	} else if e.after == nil {
		verb = "deleted"
	}
	message, attrs := "policy "+verb, []any{"object", e.key.String()}
	if e.key.Kind == fact.KindMesh {
		message = "mesh config " + verb
	}
	if d := e.details; d != nil {
		if e.after != nil && len(d.author.Managers) > 0 {
			attrs = append(attrs, "last_manager", strings.Join(d.author.Managers, ","))
		}
		if d.nodesKnown {
			attrs = append(attrs, "nodes", len(d.nodes))
		}
	}
	j.log.Info(message, attrs...)
}

// rollouts says how changes fared, from the answers that are remembered and the streams that are open.
type rollouts struct {
	req     *ambitv1.ChangesRequest
	answers map[uint64][]server.Answer
	// troubled has the newest stream of each proxy and agent that owes an answer or has rejected something.
	troubled []server.Stream
}

func (s *Service) newRollouts(req *ambitv1.ChangesRequest, entries []entry) rollouts {
	revisions, head := map[uint64]bool{}, uint64(0)
	for _, e := range entries {
		if e.stamp != nil {
			revisions[e.stamp.Revision], head = true, max(head, e.stamp.Revision)
		}
	}
	r := rollouts{req: req}
	if head == 0 {
		return r
	}
	newest := map[[2]string]server.Stream{}
	for _, st := range s.parts.Server.Streams() {
		if id := [2]string{st.Node, st.ID}; status.KindOf(st) != ambitv1.Client_KIND_OTHER && st.Opened.After(newest[id].Opened) {
			newest[id] = st
		}
	}
	for _, st := range newest {
		if !st.Answered(head) || st.Rejection != nil {
			r.troubled = append(r.troubled, st)
		}
	}
	r.answers = s.parts.Server.Answers(revisions)
	return r
}

func (r rollouts) of(e *entry) *ambitv1.Rollout {
	if e.stamp == nil {
		return nil
	}
	revision, out := e.stamp.Revision, &ambitv1.Rollout{Acks: uint32(e.stamp.Acknowledged.Load()), Nacks: uint32(e.stamp.Rejected.Load())}
	if out.GetAcks()+out.GetNacks() > 0 {
		out.Took = durationpb.New(e.stamp.Committed.Sub(e.stamp.Observed) + time.Duration(e.stamp.LastAnswered.Load()))
	}
	var behind, rejected []string
	answers := r.answers[revision]
	if len(answers) >= int(out.GetAcks()+out.GetNacks()) { // none is forgotten, so those for the rest of the batch can be left out
		out.Acks, out.Nacks, out.Took = 0, 0, nil
	} else {
		answers = slices.DeleteFunc(slices.Clone(answers), func(a server.Answer) bool { return a.Node != r.req.GetNode() && !a.Rejected })
	}
	counting := out.GetTook() == nil
	for _, a := range answers {
		if !e.goesTo(a.Node) {
			continue
		}
		if a.Rejected {
			rejected = append(rejected, a.Node)
		} else if a.Node == r.req.GetNode() && a.Took > out.GetNodeTook().AsDuration() {
			out.NodeTook = durationpb.New(a.Took)
		}
		if !counting {
			continue
		} else if a.Rejected {
			out.Nacks++
		} else {
			out.Acks++
		}
		if a.Took > out.GetTook().AsDuration() {
			out.Took, out.SlowestNode = durationpb.New(a.Took), a.Node
		}
	}
	for _, st := range r.troubled {
		switch agent := status.KindOf(st) == ambitv1.Client_KIND_AGENT; {
		case !e.goesTo(st.Node), agent && isPolicy(e.key):
		case !st.Answered(revision):
			behind = append(behind, st.Node)
		case st.RejectedPush(revision):
			rejected = append(rejected, st.Node)
		}
	}
	absent := slices.DeleteFunc(slices.Clone(r.req.GetAbsentNodes()), func(node string) bool { return !e.goesTo(node) })
	out.Behind, out.Rejected, out.Absent = status.FirstNames(behind, changes.MaxNames), status.FirstNames(rejected, changes.MaxNames), status.FirstNames(absent, changes.MaxNames)
	return out
}
