package admin

import (
	"iter"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/analysis/changes"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	// Each of the journal's two queues holds at most maxEntries, and this many bytes of facts.
	maxEntries      = 8192
	maxEditBytes    = 16 << 20
	maxRoutineBytes = 8 << 20
	// At most logRate policy changes a second are logged, after logBurst at once.
	logRate, logBurst = 10, 200
)

// A journal remembers the versions of objects before and after their recent changes. Facts
// never change, so it copies none, and works out a difference only when it is asked. The
// routine changes of pods are kept apart, so that no churn pushes an edit out.
type journal struct {
	// authors returns those of the batch at hand, follow has the answers to the next revision
	// remembered, and log is told of policy changes. Each may be nil.
	authors func() map[fact.Key]fact.Author
	follow  func()
	log     *slog.Logger

	edits, routine queue
	// wide has the facts that the generator cannot give back: those of no namespace, and the mesh's.
	wide map[fact.Key]fact.Fact
	// was has the earlier version of each change of the batch at hand.
	was []fact.Fact
	// latest is the time of the newest entry, and batches counts them.
	latest  int64
	batches uint64
	logs    *rate.Limiter
}

// An entry is one change. Nothing that it points to changes, but for the counts of the stamp.
type entry struct {
	key           fact.Key
	before, after fact.Fact
	// at is in Unix nanoseconds. No two entries have the same.
	at    int64
	batch uint64
	// stamp is nil if the batch altered no resource.
	stamp   *cache.Stamp
	details *details
	size    int32
	routine bool
}

// details are what few entries have.
type details struct {
	author fact.Author
	// nodes are those that a policy affected, sorted, if nodesKnown.
	nodes      []string
	nodesKnown bool
}

// isShown leaves out the objects of remote clusters, whose own replicas remember them.
func isShown(key fact.Key) bool { return key.Cluster == "" && changes.Shown(key.Kind) }

func isWide(key fact.Key) bool { return key.Namespace == "" || key.Kind == fact.KindMesh }

// isRoutine reports whether a change comes with the life of a pod, an endpoint or a node.
func isRoutine(kind fact.Kind, before, after fact.Fact) bool {
	if kind != fact.KindPod {
		return kind == fact.KindEndpointSlice || kind == fact.KindNode && (before == nil || after == nil)
	}
	was, _ := before.(*fact.Pod)
	is, _ := after.(*fact.Pod)
	return was == nil || is == nil || was.UID != is.UID || was.Labels == is.Labels &&
		(was.Annotations == is.Annotations || was.Annotations.Get(fact.AnnotationBypassInbound) == is.Annotations.Get(fact.AnnotationBypassInbound))
}

// isRecorded leaves out an EndpointSlice that only lists pods, whose own changes say the same.
func isRecorded(key fact.Key, before, after fact.Fact) bool {
	if key.Kind != fact.KindEndpointSlice || !isShown(key) {
		return isShown(key) && (before != nil || after != nil)
	}
	written := func(f fact.Fact) bool {
		slice, _ := f.(*fact.EndpointSlice)
		return slice != nil && len(slice.Endpoints)+len(slice.Written) > 0
	}
	return written(before) || written(after)
}

// before is called before the generator is given a batch.
func (j *journal) before(gen *pushgen.Generator, batch []fact.Change) {
	if j.wide == nil {
		return
	}
	edited := false
	for _, c := range batch {
		var was fact.Fact
		if isWide(c.Key) {
			was = j.wide[c.Key]
		} else {
			was = gen.Fact(c.Key)
		}
		j.was, edited = append(j.was, was), edited || isShown(c.Key) && !isRoutine(c.Key.Kind, was, c.Fact)
	}
	if edited && j.follow != nil {
		j.follow()
	}
}

// after is called once that batch has been committed. nodesOf gives the nodes that a policy's change affected.
func (j *journal) after(batch []fact.Change, commit cache.Commit, nodesOf func(fact.Key) ([]string, bool)) {
	first := j.wide == nil
	if first {
		j.wide, j.logs, j.latest = map[fact.Key]fact.Fact{}, rate.NewLimiter(logRate, logBurst), commit.Observed.UnixNano()
		j.edits, j.routine = queue{maxBytes: maxEditBytes, since: j.latest}, queue{maxBytes: maxRoutineBytes, since: j.latest}
	}
	for _, c := range batch {
		if !isWide(c.Key) || !isShown(c.Key) {
			continue
		} else if j.wide[c.Key] = c.Fact; c.Fact == nil {
			delete(j.wide, c.Key)
		}
	}
	if first {
		return
	}

	stamp, observed := commit.Stamp, commit.Observed
	if commit.Changed == 0 { // its Stamp is that of an earlier batch
		stamp, observed = nil, time.Now()
	}
	var authors map[fact.Key]fact.Author
	if j.authors != nil {
		authors = j.authors()
	}
	j.batches++
	unlogged := 0
	for i, c := range batch {
		was := j.was[i]
		if !isRecorded(c.Key, was, c.Fact) {
			continue
		}
		j.latest = max(j.latest+1, observed.UnixNano())
		e := entry{key: c.Key, before: was, after: c.Fact, at: j.latest, batch: j.batches, stamp: stamp, routine: isRoutine(c.Key.Kind, was, c.Fact)}
		size := changes.Size(was) + changes.Size(c.Fact)
		if author, known := authors[c.Key]; known || isPolicy(c.Key) {
			if e.details = (&details{author: author}); isPolicy(c.Key) {
				e.details.nodes, e.details.nodesKnown = nodesOf(c.Key)
			}
			size += 256 + 16*len(e.details.nodes)
		}
		if e.size = int32(min(size, maxEditBytes)); e.routine {
			j.routine.push(e)
			continue
		}
		if j.edits.push(e); j.log == nil || !isPolicy(c.Key) && c.Key.Kind != fact.KindMesh {
			continue
		} else if j.logs.Allow() {
			j.logChange(&e)
		} else {
			unlogged++
		}
	}
	if unlogged > 0 && j.logs.Tokens() > -1 {
		j.logs.Reserve() // so that these lines are bounded too
		j.log.Info("more policies changed than are logged; ambit changes lists them", "count", unlogged)
	}
	if clear(j.was); cap(j.was) > 1024 {
		j.was = nil
	}
	j.was = j.was[:0]
}

// A queue holds the latest entries, within its bounds. The newest always stays.
type queue struct {
	ring            []entry
	oldest, len     int
	bytes, maxBytes int
	// since is the time from which it has every entry.
	since int64
}

func (q *queue) at(i int) *entry { return &q.ring[(q.oldest+i)%len(q.ring)] }

func (q *queue) push(e entry) {
	for q.len == maxEntries || q.len > 0 && q.bytes+int(e.size) > q.maxBytes {
		dropped := q.at(0)
		q.bytes, q.since = q.bytes-int(dropped.size), dropped.at+1
		*dropped = entry{}
		q.oldest, q.len = (q.oldest+1)%len(q.ring), q.len-1
	}
	if q.len == len(q.ring) {
		grown := make([]entry, max(64, 2*q.len))
		for i := range q.len {
			grown[i] = *q.at(i)
		}
		q.ring, q.oldest = grown, 0
	}
	*q.at(q.len) = e
	q.len, q.bytes = q.len+1, q.bytes+int(e.size)
}

// newestFirst yields the entries of both queues.
func (j *journal) newestFirst() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for a, b := j.edits.len-1, j.routine.len-1; a >= 0 || b >= 0; {
			var e *entry
			if b < 0 || a >= 0 && j.edits.at(a).at > j.routine.at(b).at {
				e, a = j.edits.at(a), a-1
			} else {
				e, b = j.routine.at(b), b-1
			}
			if !yield(e) {
				return
			}
		}
	}
}
