package manifest

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o644))
}

func replace(t testing.TB, path, text string) {
	t.Helper()
	write(t, path+".tmp", text)
	must(t, os.Rename(path+".tmp", path))
}

func node(name string) string { return core("Node", name, "") }

// A rig reloads a real folder, with real events, by a clock that the test moves.
type rig struct {
	*Source
	t       *testing.T
	watcher *watcher
	now     time.Time
	// barrier is a folder whose events show that all earlier ones have arrived.
	barrier string
}

func open(t *testing.T, path, want string) *rig {
	t.Helper()
	s, err := Open(path, fact.Reader{}, store.New(store.Options{}), slog.Default())
	must(t, err)
	r := &rig{Source: s, t: t, watcher: newWatcher(s.log), now: time.Now(), barrier: t.TempDir()}
	t.Cleanup(r.watcher.close)
	r.after(0, want)
	return r
}

// after lets time pass, and compares the batch that results.
func (r *rig) after(d time.Duration, want string) {
	r.t.Helper()
	must(r.t, r.watcher.notify.Add(r.barrier))
	mark, err := os.MkdirTemp(r.barrier, "")
	must(r.t, err)
	for event := range r.watcher.notify.Events {
		if r.watcher.record(event); event.Name == mark {
			break
		}
	}
	r.now = r.now.Add(d)
	r.scan(r.watcher, r.now)
	changes, _ := r.store.Take()
	var got []string
	for _, c := range changes {
		name := c.Key.Name
		if c.Key.Kind == fact.KindReport {
			name = strings.Fields(name)[0]
		}
		if c.Fact == nil {
			name = "-" + name
		}
		got = append(got, name)
	}
	slices.Sort(got)
	if strings.Join(got, " ") != want {
		r.t.Fatalf("after %v: got %q, want %q", d, got, want)
	}
}

// counts checks that a change has no effect before d, and then the wanted one.
func (r *rig) counts(d time.Duration, want string) {
	r.t.Helper()
	r.after(0, "")
	r.after(d-time.Millisecond, "")
	r.after(time.Millisecond, want)
}

func TestOpenNamesEveryBrokenFile(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "m/a.yaml", "a: [")
	write(t, "m/sub/b.YML", policyHead+"spec: 1")
	_, err := Open("m", fact.Reader{}, store.New(store.Options{}), slog.Default())
	if err == nil || !strings.Contains(err.Error(), "m/a.yaml:1:") || !strings.Contains(err.Error(), "m/sub/b.YML:5:") {
		t.Fatalf("got %v", err)
	}
}

func TestOpenSaysThatAPipeIsNoFile(t *testing.T) {
	r, w, err := os.Pipe()
	must(t, err)
	defer r.Close()
	defer w.Close()
	_, err = Open(fmt.Sprint("/dev/fd/", r.Fd()), fact.Reader{}, store.New(store.Options{}), slog.Default())
	if err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Fatalf("got %v", err)
	}
}

func TestFolders(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "m/sub/a.YAML", node("a"))
	write(t, "m/Chart.yaml", "apiVersion: v2\nname: c")
	write(t, "outside.yaml", node("outside"))
	for _, name := range []string{".a.yaml", "a.yaml~", "#a.yaml#", ".git/a.yaml"} {
		write(t, "m/"+name, "[")
	}
	must(t, syscall.Mkfifo("m/pipe.yaml", 0o644))
	for link, target := range map[string]string{"m/up": "..", "m/sub/self": ".", "m/loop": "loop"} {
		must(t, os.Symlink(target, link))
	}
	r := open(t, "m", "a")
	write(t, "m/new/b.yaml", node("b"))
	r.counts(renameDelay, "b")
	must(t, os.Rename("m/new", "m/renamed"))
	r.counts(writeDelay, "")
	r.counts(removalDelay, "")
	must(t, os.RemoveAll("m/renamed"))
	r.counts(writeDelay, "-b")
	must(t, os.Rename("m", "old"))
	r.counts(writeDelay, "unreadable")
	r.counts(time.Hour, "")
	write(t, "next/c.yaml", node("c"))
	must(t, os.Rename("next", "m"))
	r.after(0, "-unreadable")
	r.after(renameDelay, "c")
	r.after(writeDelay, "-a")
}

func TestOneFile(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "a.yaml", node("a"))
	r := open(t, "a.yaml", "a")

	f, err := os.Create("a.yaml")
	must(t, err)
	for _, text := range []string{"", node("b"), node("a")} {
		_, err = f.WriteString(text)
		must(t, err)
		r.counts(writeDelay/2, "")
	}
	must(t, f.Close())
	r.after(writeDelay/2, "b")

	replace(t, "a.yaml", "[")
	r.counts(renameDelay, "unreadable")
	if r.Status().Degraded == nil {
		t.Error("a broken file does not show in Status")
	}
	replace(t, "a.yaml", "")
	r.counts(renameDelay, "-a -b -unreadable")
}

func TestRenamesInQuickSuccessionCount(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "a.yaml", node("a"))
	r := open(t, ".", "a")
	replace(t, "a.yaml", node("b"))
	r.counts(renameDelay/2, "")
	replace(t, "a.yaml", node("c"))
	r.after(renameDelay/2, "-a c")
}

func TestAnEmptiedFileKeepsItsObjects(t *testing.T) {
	for name, before := range map[string]func() error{
		"in place":        func() error { return nil },
		"after a removal": func() error { return os.Remove("p.yaml") },
		"after a backup":  func() error { return os.Rename("p.yaml", "p.yaml~") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			write(t, "p.yaml", policy)
			r := open(t, ".", "p")
			must(t, before())
			write(t, "p.yaml", "")
			r.counts(writeDelay, "unreadable")
			r.counts(time.Hour, "")
			must(t, os.Remove("p.yaml"))
			r.counts(writeDelay, "-unreadable")
			r.counts(removalDelay, "-p")
		})
	}
}

func TestADenyCutBeforeItsRulesStaysWhole(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "p.yaml", policy+"  rules: [{}]\n")
	r := open(t, ".", "p")
	write(t, "p.yaml", policy)
	r.counts(writeDelay, "unreadable")
	replace(t, "p.yaml", policy)
	r.counts(renameDelay, "-unreadable p")
}

func TestAPolicyOutlastsAPauseInWriting(t *testing.T) {
	t.Chdir(t.TempDir())
	whole := node("a") + "---\n" + policy + "  rules: [{}]\n"
	write(t, "p.yaml", whole)
	r := open(t, ".", "a p")
	write(t, "p.yaml", node("a"))
	r.counts(writeDelay, "")
	r.after(removalDelay/2, "")
	write(t, "p.yaml", whole)
	r.counts(writeDelay, "")
	r.counts(time.Hour, "")
	write(t, "p.yaml", node("a"))
	r.counts(writeDelay, "")
	r.counts(removalDelay, "-p")
}

func TestABrokenFileKeepsItsObjectsWhereverItGoes(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "m/sub/p.yaml", policy)
	r := open(t, "m", "p")
	write(t, "m/sub/p.yaml", "[")
	r.counts(writeDelay, "unreadable")
	must(t, os.Rename("m/sub", "away"))
	r.counts(writeDelay, "-unreadable")
	r.after(writeDelay, "")
	must(t, os.Rename("away", "m/sub"))
	r.after(0, "unreadable")
	r.counts(time.Hour, "")
	must(t, os.Rename("m/sub/p.yaml", "m/q.yaml"))
	r.after(0, "")
	r.after(writeDelay, "-unreadable unreadable")
	r.counts(time.Hour, "")
}

func TestMovesAndDuplicates(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "1.yaml", node("a"))
	r := open(t, ".", "a")
	replace(t, "1.yaml", "")
	write(t, "2.yaml", node("a"))
	r.counts(renameDelay, "")
	r.counts(writeDelay, "")
	replace(t, "3.yaml", core("Node", "a, labels: {topology.kubernetes.io/zone: z}", ""))
	r.counts(renameDelay, "a duplicate")
	must(t, os.Remove("3.yaml"))
	r.counts(writeDelay, "-duplicate a")
}

func TestAPolicyWithTwoMeaningsKeepsTheOneInForce(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "1.yaml", policy)
	r := open(t, ".", "p")
	replace(t, "2.yaml", policyHead+"spec: {rules: [{}]}")
	r.counts(renameDelay, "duplicate")
	_, err := Open(".", fact.Reader{}, store.New(store.Options{}), nil)
	if err == nil || !strings.Contains(err.Error(), "default/p is defined in different ways at 1.yaml:1 and 2.yaml:1") {
		t.Errorf("a server that starts: got %v", err)
	}
	replace(t, "1.yaml", "")
	r.counts(renameDelay, "-duplicate p")
}

func TestARenameWaitsOnlyForFilesThatMayHaveTheObject(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "1.yaml", policy+node("moves")+node("slow"))
	r := open(t, ".", "moves p slow")
	write(t, "2.yaml", node("moves"))
	replace(t, "1.yaml", node("slow"))
	r.counts(renameDelay, "-p")

	write(t, "2.yaml", node("moves")+"spec: {")
	replace(t, "1.yaml", "")
	r.counts(writeDelay, "unreadable")
	r.after(writeDelay, "")
	write(t, "2.yaml", node("moves")+node("slow"))
	r.counts(writeDelay, "-unreadable")
	r.counts(time.Hour, "")
}

func TestMountedConfigMap(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "..1/a.yaml", node("a"))
	write(t, "..1/same.yaml", node("same"))
	for link, target := range map[string]string{"..data": "..1", "a.yaml": "..data/a.yaml", "same.yaml": "..data/same.yaml"} {
		must(t, os.Symlink(target, link))
	}
	r := open(t, ".", "a same")
	parsed := r.files["same.yaml"].good
	write(t, "..2/a.yaml", node("b"))
	write(t, "..2/same.yaml", node("same"))
	must(t, os.Symlink("..2", "..tmp"))
	must(t, os.Rename("..tmp", "..data"))
	must(t, os.RemoveAll("..1"))
	r.counts(renameDelay, "-a b")
	if r.files["same.yaml"].good != parsed {
		t.Error("an unchanged file was parsed again")
	}
}
