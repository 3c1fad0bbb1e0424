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

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o644))
}

func replace(t *testing.T, path, text string) {
	t.Helper()
	write(t, path+".tmp", text)
	must(t, os.Rename(path+".tmp", path))
}

func node(name string) string { return core("Node", name, "") }

// A rig reloads a real folder, with real events, by a clock that the test moves.
type rig struct {
	*Source
	t     *testing.T
	ahead time.Duration
}

func open(t *testing.T, path, want string) *rig {
	t.Helper()
	s, err := Open(path, fact.Reader{}, store.New(store.Options{}), slog.Default())
	must(t, err)
	s.notifier, err = newNotifier(s.activity)
	must(t, err)
	t.Cleanup(s.notifier.close)
	r := &rig{Source: s, t: t}
	r.after(0, want)
	return r
}

// after lets time pass, and compares the batch that results.
func (r *rig) after(d time.Duration, want string) {
	r.t.Helper()
	r.drain()
	r.ahead += d
	for _, f := range r.files {
		f.seenAt = f.seenAt.Add(-d)
	}
	r.activity.mu.Lock()
	for path, n := range r.activity.notes {
		r.activity.notes[path] = note{n.action, n.at.Add(-d)}
	}
	r.activity.mu.Unlock()
	for _, f := range r.files {
		f.readAt = f.readAt.Add(-d)
	}
	r.reload(time.Now())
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
		r.t.Fatalf("after %v: got %q, want %q", r.ahead, got, want)
	}
}

func (r *rig) settled(want string) {
	r.t.Helper()
	r.after(0, "")
	r.after(emptySettle, want)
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
	r.settled("b")
	must(t, os.Rename("m/new", "m/renamed"))
	r.settled("")
	must(t, os.RemoveAll("m/renamed"))
	r.settled("-b")
	must(t, os.Rename("m", "old"))
	r.settled("unreadable")
	write(t, "next/c.yaml", node("c"))
	must(t, os.Rename("next", "m"))
	r.after(settle, "-a -unreadable c")
}

func TestOneFile(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "a.yaml", node("a"))
	r := open(t, "a.yaml", "a")

	f, err := os.Create("a.yaml")
	must(t, err)
	r.settled("")
	_, err = f.WriteString(node("b"))
	must(t, err)
	r.after(0, "")
	r.after(time.Minute, "")
	_, err = f.WriteString(node("a"))
	must(t, err)
	must(t, f.Close())
	r.settled("b")

	replace(t, "a.yaml", "[")
	r.after(0, "unreadable")
	if r.Status().Degraded == nil {
		t.Error("a broken file does not show in Status")
	}
	must(t, os.Remove("a.yaml"))
	r.after(0, "")
	replace(t, "a.yaml", "")
	r.after(0, "-a -b -unreadable")
}

func TestMovesAndDuplicates(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "1.yaml", node("a"))
	r := open(t, ".", "a")
	replace(t, "1.yaml", "")
	write(t, "2.yaml", node("a"))
	r.settled("")
	replace(t, "3.yaml", core("Node", "a, labels: {topology.kubernetes.io/zone: z}", ""))
	r.after(0, "a duplicate")
	must(t, os.Remove("3.yaml"))
	r.settled("-duplicate a")
}

func TestARenameDoesNotWaitForOtherFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "1.yaml", node("a")+node("moves"))
	r := open(t, ".", "a moves")
	f, err := os.Create("2.yaml")
	must(t, err)
	_, err = f.WriteString(node("moves") + "spec: {")
	must(t, err)
	replace(t, "1.yaml", "")
	r.after(0, "-a")
	_, err = f.WriteString("}")
	must(t, err)
	must(t, f.Close())
	r.settled("")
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
	r.after(0, "-a b")
	if r.files["same.yaml"].good != parsed {
		t.Error("an unchanged file was parsed again")
	}
}
