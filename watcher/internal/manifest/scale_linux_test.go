package manifest

import (
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// A tree is a Source on the folder "m", scanned by hand and with no events.
type tree struct {
	*Source
	tb  testing.TB
	now time.Time
}

func newTree(tb testing.TB) *tree {
	tb.Chdir(tb.TempDir())
	must(tb, os.Mkdir("m", 0o755))
	s, err := Open("m", fact.Reader{}, store.New(store.Options{}), slog.Default())
	must(tb, err)
	return &tree{s, tb, time.Now()}
}

// settle scans until a change counts, and checks how many objects and reports are then served.
func (r *tree) settle(want int) {
	for range 2 {
		r.now = r.now.Add(writeDelay)
		r.scan(&watcher{}, r.now)
	}
	if r.store.Take(); len(r.published) != want {
		r.tb.Fatalf("%d objects are served, want %d", len(r.published), want)
	}
}

func (r *tree) fill(folder string, n int, text func(i int) string) {
	for i := range n {
		write(r.tb, fmt.Sprintf("%s/%d.yaml", folder, i), text(i))
	}
}

func pod(i int) string { return core("Pod", fmt.Sprint("p", i), "") }

func repeated(n int, text func(i int) string) string {
	var all strings.Builder
	for i := range n {
		all.WriteString(text(i))
	}
	return all.String()
}

// shapes prepare an input of size n, and return the work of taking it in.
var shapes = map[string]func(r *tree, n int) (work func()){
	"new files": func(r *tree, n int) func() {
		r.fill("next", n, pod)
		must(r.tb, os.Rename("next", "m/next"))
		return func() { r.settle(n) }
	},
	"broken files renamed": func(r *tree, n int) func() {
		r.fill("m/a", n, pod)
		r.settle(n)
		r.fill("m/a", n, func(int) string { return "[" })
		r.settle(2 * n)
		must(r.tb, os.Rename("m/a", "m/b"))
		return func() { r.settle(2 * n) }
	},
	"files deleted beside broken links": func(r *tree, n int) func() {
		r.fill("m/a", n, pod)
		for i := range n {
			must(r.tb, os.Symlink("gone", fmt.Sprintf("m/%d.yaml", i)))
		}
		r.settle(2 * n)
		must(r.tb, os.RemoveAll("m/a"))
		return func() { r.settle(n) }
	},
	"one object in every file": func(r *tree, n int) func() {
		r.fill("m", n, func(int) string { return pod(0) })
		return func() { r.settle(2) }
	},
	"policies with no rules": func(r *tree, n int) func() {
		text := repeated(n, func(i int) string { return "---\n" + strings.Replace(policy, "name: p", fmt.Sprint("name: p", i), 1) })
		write(r.tb, "m/p.yaml", text)
		r.settle(n)
		write(r.tb, "m/p.yaml", text+"# again\n")
		return func() { r.settle(n) }
	},
	"fields below a long key": func(r *tree, n int) func() {
		write(r.tb, "m/p.yaml", pod(0)+"spec:\n  ? "+strings.Repeat("k", 50*n)+"\n  : ["+strings.Repeat("a, ", 5*n)+"]\n")
		return func() { r.settle(1) }
	},
}

// editBeside prepares the edit of a policy beside a file of n pods.
func editBeside(r *tree, n int) (work func()) {
	write(r.tb, "m/pods.yaml", repeated(n, pod))
	write(r.tb, "m/p.yaml", policy)
	r.settle(n + 1)
	replace(r.tb, "m/p.yaml", policy+"  rules: [{}]\n")
	return func() { r.settle(n + 1) }
}

func bytesAllocated(work func()) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc - before.TotalAlloc)
}

func TestTenTimesTheInputAllocatesTenTimesAsMuch(t *testing.T) {
	for name, prepare := range shapes {
		t.Run(name, func(t *testing.T) {
			if small, large := bytesAllocated(prepare(newTree(t), 30)), bytesAllocated(prepare(newTree(t), 300)); large > 13*small {
				t.Errorf("30 take %.0f bytes, and 300 take %.0f", small, large)
			}
		})
	}
}

func TestAnEditDoesNotVisitOtherObjects(t *testing.T) {
	r := newTree(t)
	editBeside(r, 200)()
	files := map[string]*content{"m/pods.yaml": r.files["m/pods.yaml"].good}
	if changes := r.merger.update(files); len(changes) != 2 {
		t.Errorf("a file with one policy goes, and there are %d changes; want the policy and the file's report", len(changes))
	}
}

func TestANewFileIsComparedWithOneBrokenFile(t *testing.T) {
	r := newTree(t)
	shapes["broken files renamed"](r, 100)
	broken, comparisons := r.broken(), 0
	for _, v := range list("m").files {
		comparisons += len(broken[v.fileID()])
	}
	if comparisons != 100 {
		t.Errorf("100 new names take %d comparisons", comparisons)
	}
	if text := r.Status().Degraded.Error(); strings.Count(text, "\n") != maxNamed || !strings.HasSuffix(text, "and 90 more files") {
		t.Errorf("the status is %q", text)
	}
}

func BenchmarkShapes(b *testing.B) {
	measure := func(name string, prepare func(*tree, int) func()) {
		for _, n := range []int{3000, 30_000} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				b.ReportAllocs()
				for range b.N {
					b.StopTimer()
					work := prepare(newTree(b), n)
					b.StartTimer()
					work()
				}
			})
		}
	}
	for name, prepare := range shapes {
		measure(name, prepare)
	}
	measure("an edit beside pods", editBeside)
}
