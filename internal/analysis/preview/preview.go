// Package preview says what a change would do to a mesh: manifests applied to a cluster, or one
// tree of manifests in the place of another.
//
// It runs the facts through a generator of its own, gives that the change, and compares the two
// meshes. Each caller is followed along its path by package reach, before and after. It shares the
// facts with the replica, and holds no resource of a pod.
package preview

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/findings"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// The bounds of an answer: the names of a top-level list and of a nested one, and
// the objects or findings.
const maxNames, maxNestedNames, maxItems = 1000, 20, 1000

// The outcomes of an object.
const (
	created   = "created"
	changed   = "changed"
	unchanged = "unchanged"
	deleted   = "deleted"
	ignored   = "ignored"
)

// Read returns the manifests of a request.
func Read(req *ambitv1.PreviewRequest, reader fact.Reader) (*watcher.Manifests, error) {
	var files []watcher.File
	for _, f := range req.GetFiles() {
		files = append(files, watcher.File{Name: f.GetName(), Text: f.GetText(), Named: f.GetNamed(), Excluded: f.GetExcluded()})
	}
	if len(files) == 0 {
		files = []watcher.File{{Name: cmp.Or(req.GetName(), "manifests"), Text: req.GetManifests(), Named: true}}
	}
	m := watcher.ReadApplied(files, reader, req.GetNamespace())
	if err := m.Err(); err != nil {
		return nil, err
	} else if slices.ContainsFunc(m.Documents, isRead) {
		return m, nil
	} else if len(files) == 1 {
		return nil, fmt.Errorf("%s has no object of a kind that ambit reads", files[0].Name)
	}
	return nil, errors.New("the files have no object of a kind that ambit reads")
}

func isRead(d watcher.Document) bool { return !d.Unread || d.Workload != nil }

// A Job is a request that has been read, and is ready to be previewed on a draft.
type Job struct {
	deleting  bool
	manifests *watcher.Manifests
	draft     *watcher.Draft
	opts      pushgen.Options
	sample    *sample
	// live has the draft's facts that go through the generator.
	live []fact.Change
	pods int
}

// NewJob returns an error that is about the manifests. If exact is set, every pod goes through the
// generator, which a mesh near its budget needs. Otherwise one may stand for its replicas.
func NewJob(req *ambitv1.PreviewRequest, draft *watcher.Draft, opts pushgen.Options, exact bool) (*Job, error) {
	m, err := Read(req, draft.Reader())
	if err != nil {
		return nil, err
	}
	j := &Job{deleting: req.GetDelete(), manifests: m, draft: draft, opts: opts, live: draft.Facts()}
	for _, c := range j.live {
		if c.Key.Kind == fact.KindPod {
			j.pods++
		}
	}
	if !exact {
		j.sample = newSample(j.live, m)
	}
	j.live = j.sample.of(j.live)
	return j, nil
}

// Memory returns about how many bytes Run adds to the process at its peak. The rates are measured
// ones, with the garbage that large steps leave before a collection.
func (j *Job) Memory() uint64 {
	const fixed, perPod, perBuiltPod = 1 << 20, 300, 700
	perTemplate, perOther, root := 3000, 2000, rootOf(j.live)
	// Any other change may have every policy rebuilt, or judged again.
	if slices.ContainsFunc(j.manifests.Documents, func(d watcher.Document) bool {
		local := d.Key.Kind == fact.KindAuthorizationPolicy || d.Key.Kind == fact.KindPeerAuthentication || d.Key.Kind == fact.KindService
		return isRead(d) && (!local || d.Key.Namespace == root)
	}) {
		perTemplate, perOther = 5500, 4500
	}
	size, templates := fixed+perPod*j.pods, map[*fact.PodTemplate]bool{}
	for _, c := range j.live {
		if pod, ok := c.Fact.(*fact.Pod); ok {
			size, templates[pod.PodTemplate] = size+perBuiltPod, true
		} else {
			size += perOther
		}
	}
	return uint64(size + perTemplate*len(templates))
}

// Answer is NewJob, with every pod, and Run.
func Answer(ctx context.Context, req *ambitv1.PreviewRequest, draft *watcher.Draft, opts pushgen.Options) (*ambitv1.PreviewResponse, error) {
	j, err := NewJob(req, draft, opts, true)
	if err != nil {
		return nil, err
	}
	return j.Run(ctx)
}

// Run changes the draft, and may be called once. Its error is about the manifests, unless ctx has ended.
func (j *Job) Run(ctx context.Context) (_ *ambitv1.PreviewResponse, err error) {
	m, draft, opts, reader := j.manifests, j.draft, j.opts, j.draft.Reader()
	base := declared.Over(j.live, nil, reader, opts)
	j.live = nil
	applied := m
	var outcomes []string
	if !j.deleting {
		outcomes = Apply(draft, m)
	} else if outcomes, err = remove(draft, m, base.Facts); err != nil {
		return nil, err
	} else {
		applied = nil
	}
	// The head is made twice, so that it is not held beside both the base and a generator.
	makeHead := func() *declared.Mesh { return declared.Over(j.sample.of(draft.Facts()), applied, reader, opts) }
	head := makeHead()
	changes := difference(base, head)
	rolledOut := map[fact.Key]string{}
	for _, c := range changes {
		if owner := head.Owner(c.Key); base.Fact(c.Key) == nil {
			rolledOut[owner] = cmp.Or(rolledOut[owner], created)
		} else {
			rolledOut[owner] = changed
		}
	}
	var objects []*ambitv1.PreviewObject
	var unjudged []string
	for i, d := range m.Documents {
		if d.Key.Kind == fact.KindGateway && outcomes[i] == unchanged {
			outcomes[i] = "" // its pods may change all the same
		}
		objects = append(objects, object(d.Key, cmp.Or(outcomes[i], rolledOut[d.Key], unchanged)))
		unjudged = append(unjudged, leftToScaler(head, d)...)
	}
	for _, u := range m.Unread {
		unjudged = append(unjudged, fmt.Sprintf("%s: %s. %s", u.Place(), u.Cause, u.Fix))
	}
	return judgeMeshes(ctx, base, makeHead, j.sample, changes, objects, unjudged, opts)
}

// Compare previews putting one tree of manifests in the place of another.
func Compare(ctx context.Context, base, head *declared.Mesh, reader fact.Reader, opts pushgen.Options) (*ambitv1.PreviewResponse, error) {
	base, head = agreeOnTrustDomain(base, head, reader, opts)
	var objects []*ambitv1.PreviewObject
	unjudged := changedAliases(base, head)
	note := func(d watcher.Document, outcome string) {
		unjudged = append(unjudged, undefinedNamespace(base, d.Key, outcome)...)
		if d.Workload == nil && d.Noted().Injector == nil && !judged(base.Fact(d.Key)) && !judged(head.Fact(d.Key)) {
			outcome = ignored
		}
		objects = append(objects, object(d.Key, outcome))
	}
	for _, d := range head.Manifests.Documents {
		switch old := base.Document(d.Key); {
		case old == nil:
			note(d, created)
		case !old.Same(d.Item) || !reflect.DeepEqual(old.Workload, d.Workload):
			if note(d, changed); old.Workload != nil && old.Workload.Replicas != 0 {
				unjudged = append(unjudged, leftToScaler(head, d)...)
			}
		case d.Key.Kind == fact.KindGateway && !reflect.DeepEqual(old.Object, d.Object): // its pods are made from more than its fact has
			note(d, changed)
		}
	}
	for _, d := range base.Manifests.Documents {
		if head.Document(d.Key) == nil {
			note(d, deleted)
		}
	}
	return judgeMeshes(ctx, base, func() *declared.Mesh { return head }, nil, difference(base, head), objects, unjudged, opts)
}

// agreeOnTrustDomain gives one to two trees that have no mesh ConfigMap. Each has guessed its own from
// its policies, so a principal in the wrong trust domain would otherwise move the mesh with it.
func agreeOnTrustDomain(base, head *declared.Mesh, reader fact.Reader, opts pushgen.Options) (_, _ *declared.Mesh) {
	if base.Configured || head.Configured || base.Config.TrustDomain == head.Config.TrustDomain {
		return base, head
	}
	with := func(m, source *declared.Mesh) *declared.Mesh {
		// As a report the configuration becomes a fact, and no object of the files.
		manifests := *m.Manifests
		manifests.Reports = append(slices.Clip(manifests.Reports), watcher.Object{Key: reader.MeshKey(), Fact: source.Config})
		configured := declared.New(&manifests, reader, opts)
		configured.Manifests, configured.Configured = m.Manifests, false
		return configured
	}
	for _, c := range base.Facts {
		if p, ok := c.Fact.(*fact.AuthorizationPolicy); ok &&
			slices.ContainsFunc(p.Rules, func(r fact.Rule) bool { return len(declared.Conditions(r, fact.SourcePrincipal)) > 0 }) {
			return base, with(head, base)
		}
	}
	return with(base, head), head
}

func object(key fact.Key, outcome string) *ambitv1.PreviewObject {
	return &ambitv1.PreviewObject{Object: sanitize.UTF8(fmt.Sprintf("%.400s", key)), Outcome: outcome}
}

// difference returns the changes that turn one mesh into another.
func difference(base, head *declared.Mesh) (changes []fact.Change) {
	for _, c := range head.Facts {
		if old := base.Fact(c.Key); old != c.Fact && !fact.Equal(old, c.Fact) {
			changes = append(changes, c)
		}
	}
	for _, c := range base.Facts {
		if head.Fact(c.Key) == nil {
			changes = append(changes, fact.Change{Key: c.Key})
		}
	}
	return changes
}

func judgeMeshes(ctx context.Context, base *declared.Mesh, makeHead func() *declared.Mesh, sample *sample, changes []fact.Change,
	objects []*ambitv1.PreviewObject, unjudged []string, opts pushgen.Options) (*ambitv1.PreviewResponse, error) {
	t, err := NewTrial(ctx, base.Facts, opts)
	if err != nil {
		return nil, err
	}
	judging := findings.Options{Pushgen: opts}
	before, err := findings.Judge(ctx, base, t.gen, t.mesh, judging)
	if err != nil {
		return nil, err
	}
	t.facts = nil
	strays := newStrayPorts(base, t.mesh)
	head, was := makeHead(), t.mesh
	t.apply(changes, head.Facts)
	after, err := findings.Judge(ctx, head, t.gen, t.mesh, judging)
	if err != nil {
		return nil, err
	}
	unjudged = append(unjudged, newStrayPorts(head, t.mesh).since(strays)...)
	added, assumed := findings.Added(before, after), head.Assumed
	if opts.Multicluster && head.Live {
		assumed = append(assumed, "Only this cluster is judged: the endpoints and the callers of other clusters are left out.")
	}
	sample.restore(was)
	sample.restore(t.mesh)
	out, err := compare(ctx, was, t.mesh) // by now the generator is garbage
	if err != nil {
		return nil, err
	}
	AddUnjudged(out, unjudged)
	for _, f := range added[:min(len(added), maxItems)] {
		out.Findings = append(out.Findings, pushgen.FindingMessage(f.Finding))
	}
	if len(objects) > maxItems { // those that matter least go first
		objects = slices.DeleteFunc(objects, func(o *ambitv1.PreviewObject) bool { return o.GetOutcome() == unchanged })
	}
	out.Objects, out.Assumed = objects[:min(len(objects), maxItems)], assumed
	out.Truncated = out.Truncated || len(objects) > maxItems || len(added) > maxItems
	return out, nil
}
