package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containernetworking/cni/libcni"
	"sigs.k8s.io/yaml"
)

const (
	wantEntry = `{"exclude_namespaces":["kube-system"],"socket":"/run/a.sock","type":"ambit-cni"}`
	single    = `{"cniVersion":"0.4.0","name":"one","type":"ptp","mtu":1400}`
)

func list(plugins ...string) string {
	for i, p := range plugins {
		if !strings.HasPrefix(p, "{") {
			plugins[i] = fmt.Sprintf(`{"type":%q}`, p)
		}
	}
	return `{"cniVersion":"1.0.0","name":"net","plugins":[` + strings.Join(plugins, ",") + `]}`
}

// A node is a pair of temporary CNI folders.
type node struct {
	*testing.T
	Options
}

func newNode(t *testing.T) *node {
	n := &node{t, Options{
		Binary: filepath.Join(t.TempDir(), "plugin"), BinDir: t.TempDir(), ConfDir: t.TempDir(),
		Socket: "/run/a.sock", StateDir: "/var/lib/ambit/", ExcludeNamespaces: []string{"kube-system"}, Log: slog.New(slog.DiscardHandler),
	}}
	n.must(os.WriteFile(n.Binary, []byte("version 1"), 0o600))
	for _, name := range []string{"ptp", "bridge", "macvlan", "ipvlan", "cilium-cni"} {
		n.must(os.Symlink("/only/on/the/host", filepath.Join(n.BinDir, name)))
	}
	return n
}

func (n *node) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n *node) path(name string) string { return filepath.Join(n.ConfDir, name) }
func (n *node) program() string         { return filepath.Join(n.BinDir, "ambit-cni") }

func (n *node) write(name, content string) {
	n.Helper()
	n.must(os.WriteFile(n.path(name)+".new", []byte(content), 0o640))
	n.must(os.Rename(n.path(name)+".new", n.path(name)))
}

func (n *node) content(path string) string {
	n.Helper()
	data, err := os.ReadFile(path)
	n.must(err)
	return string(data)
}

// load does what containerd does.
func (n *node) load() (*libcni.NetworkConfigList, error) {
	files, err := libcni.ConfFiles(n.ConfDir, []string{".conf", ".conflist", ".json"})
	if err != nil || len(files) == 0 {
		return nil, errors.Join(err, errors.New("no configuration"))
	}
	if first := slices.Min(files); strings.HasSuffix(first, ".conflist") {
		return libcni.NetworkConfFromFile(first)
	}
	data, err := os.ReadFile(slices.Min(files))
	if err != nil {
		return nil, err
	}
	conf, err := libcni.NetworkPluginConfFromBytes(data)
	if err != nil {
		return nil, err
	}
	return &libcni.NetworkConfigList{Name: conf.Network.Name, Plugins: []*libcni.PluginConfig{conf}}, nil
}

func (n *node) chain() string {
	conf, err := n.load()
	if err != nil {
		return err.Error()
	}
	var kinds []string
	for _, p := range conf.Plugins {
		kinds = append(kinds, p.Network.Type)
	}
	return strings.Join(kinds, " ")
}

func (n *node) eventually(what string, ok func() bool) {
	n.Helper()
	for deadline := time.Now().Add(time.Minute); !ok(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			n.Fatalf("never saw %s; the chain is %q", what, n.chain())
		}
	}
}

func (n *node) awaitChain(want string) {
	n.Helper()
	n.eventually(want, func() bool { return n.chain() == want })
}

// once makes one sync with a new installer.
func (n *node) once() *Installer {
	in := New(n.Options)
	in.sync()
	return in
}

func (n *node) run(in *Installer) (stop func()) {
	ctx, cancel := context.WithCancel(n.Context())
	done := make(chan error)
	go func() { done <- in.Run(ctx) }()
	stop = sync.OnceFunc(func() { cancel(); n.must(<-done) })
	n.Cleanup(stop)
	return stop
}

func TestJoinsTheEffectiveChain(t *testing.T) {
	type files = map[string]string
	for name, tc := range map[string]struct {
		files  files
		want   string
		writes int64
	}{
		"first of several":  {files{"10.conflist": list("ptp", "portmap"), "20.conflist": list("bridge"), "00.txt": "x"}, "ptp portmap ambit-cni", 1},
		"single plugin":     {files{"10.conf": single, "20.conflist": list("bridge")}, "ptp ambit-cni", 1},
		"json":              {files{"10.json": single}, "ptp ambit-cni", 1},
		"unused list":       {files{"10.conf": single, "10.conflist": list("bridge")}, "ptp ambit-cni", 1},
		"already there":     {files{"10.conflist": list("ptp", wantEntry)}, "ptp ambit-cni", 0},
		"other content":     {files{"10.conflist": list("ptp", "ambit-cni")}, "ptp ambit-cni", 1},
		"not last":          {files{"10.conflist": list("ptp", wantEntry, "portmap")}, "ptp portmap ambit-cni", 1},
		"twice":             {files{"10.conflist": list("ptp", wantEntry, wantEntry)}, "ptp ambit-cni", 1},
		"istio-cni first":   {files{"10.conflist": list("ptp", "istio-cni")}, "ptp istio-cni ambit-cni", 1},
		"istio-cni follows": {files{"10.conflist": list("ptp", wantEntry, "istio-cni")}, "ptp ambit-cni istio-cni", 0},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			for name, content := range tc.files {
				n.write(name, content)
			}
			in := n.once()
			in.sync()
			n.must(in.Ready())
			if got, writes := n.chain(), in.Counters.ConfigWrites.Load(); got != tc.want || writes != tc.writes {
				t.Fatalf("chain %q after %d writes, want %q after %d", got, writes, tc.want, tc.writes)
			}
			conf, err := n.load()
			n.must(err)
			if got := string(conf.Plugins[slices.Index(strings.Fields(tc.want), "ambit-cni")].Bytes); got != wantEntry {
				t.Errorf("entry %s, want %s", got, wantEntry)
			}
			if left, _ := os.ReadDir(n.ConfDir); len(left) != len(tc.files) {
				t.Errorf("%d files became %v", len(tc.files), left)
			}
		})
	}
}

func TestKeepsWhatIsNotOurs(t *testing.T) {
	n := newNode(t)
	n.StateDir = "/data/ambit"
	n.write("real", `{"name":"net","big":18446744073709551615,"plugins":[{"type":"ptp","id":9007199254740993,"url":"a?b&c"}]}`)
	n.must(os.Chmod(n.path("real"), 0o604))
	n.must(os.Symlink("real", n.path("10.conflist")))
	n.must(n.once().Ready())
	for _, want := range []string{"18446744073709551615", "9007199254740993", "a?b&c", `"state_dir": "/data/ambit"`} {
		if got := n.content(n.path("real")); !strings.Contains(got, want) {
			t.Errorf("%s is missing from %s", want, got)
		}
	}
	if info, err := os.Stat(n.path("10.conflist")); err != nil || info.Mode() != 0o604 {
		t.Errorf("the mode changed: %v, %v", info, err)
	}
}

func TestConvertedFileFollowsThePrimary(t *testing.T) {
	for _, name := range []string{"10.conf", "10.json"} {
		n := newNode(t)
		n.write(name, single)
		n.once()
		n.write(name, strings.Replace(single, "ptp", "bridge", 1))
		n.once()
		conf, err := n.load()
		n.must(err)
		if n.chain() != "bridge ambit-cni" || conf.Name != "one" || conf.CNIVersion != "0.4.0" || !strings.Contains(string(conf.Plugins[0].Bytes), "1400") {
			t.Errorf("%s became %s", name, conf.Bytes)
		}
	}
}

func TestWaitsForAUsableFile(t *testing.T) {
	for _, content := range []string{"", "null", `{"name":"net","plugins":[{"ty`, list(), list("{}"), list("ambit-cni"), `{"name":"net"}`} {
		n := newNode(t)
		n.write("10.conflist", content)
		n.write("20.conflist", list("bridge"))
		if err := n.once().Ready(); !errors.Is(err, errWaiting) || !strings.Contains(err.Error(), "10.conflist") {
			t.Errorf("with %q, Ready() = %v", content, err)
		}
		if n.content(n.path("10.conflist")) != content || n.content(n.path("20.conflist")) != list("bridge") {
			t.Errorf("with %q, a file was changed", content)
		}
	}
}

func TestPassesOverAnAbandonedFile(t *testing.T) {
	n := newNode(t)
	n.write("10.conflist", "{")
	n.write("20.conflist", list("bridge"))
	n.write(tempPrefix+"1", "left by a crash")
	for _, name := range []string{"10.conflist", tempPrefix + "1"} {
		n.must(os.Chtimes(n.path(name), time.Time{}, time.Now().Add(-time.Hour)))
	}
	n.must(n.once().Ready())
	n.must(os.Remove(n.path("10.conflist")))
	if left, _ := os.ReadDir(n.ConfDir); n.chain() != "bridge ambit-cni" || len(left) != 1 {
		t.Errorf("chain %q in %v", n.chain(), left)
	}
}

func TestBinary(t *testing.T) {
	n := newNode(t)
	n.write("10.conflist", list("ptp"))
	n.must(os.Mkdir(n.program(), 0o755))
	if in := n.once(); in.Ready() == nil || in.Counters.Errors.Load() != 1 || n.chain() != "ptp" {
		t.Fatalf("with no program: Ready() = %v, chain %q", in.Ready(), n.chain())
	}
	n.must(os.Remove(n.program()))
	for _, step := range []struct {
		version string
		copies  int64
	}{{"version 1", 1}, {"version 1", 0}, {"version 2", 1}} {
		n.must(os.WriteFile(n.Binary, []byte(step.version), 0o600))
		copies := n.once().Counters.BinaryCopies.Load()
		info, err := os.Stat(n.program())
		n.must(err)
		if got := n.content(n.program()); copies != step.copies || got != step.version || info.Mode() != 0o755 {
			t.Errorf("%d copies left %q with mode %v, want %+v", copies, got, info.Mode(), step)
		}
	}
	n.Binary += ".missing"
	if err := New(n.Options).Run(t.Context()); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("Run with no program = %v", err)
	}
}

func TestJoinsNoChainFromAWrongProgramFolder(t *testing.T) {
	for _, network := range []string{"", "mesh"} {
		n := newCopyingNode(t)
		n.BinDir, n.Network = t.TempDir(), network
		n.write("10.conflist", list("ptp", "portmap"))
		in := n.once()
		if err := in.Ready(); err == nil || !strings.Contains(err.Error(), "--cni-bin-dir") {
			t.Errorf("Ready() = %v", err)
		}
		n.want("ptp portmap", "10.conflist")
		n.must(os.WriteFile(filepath.Join(n.BinDir, "portmap"), nil, 0o600))
		in.sync()
		n.must(in.Ready())
	}
}

func TestANetworkForMultus(t *testing.T) {
	n := newCopyingNode(t)
	n.Network = "mesh"
	n.must(n.once().Ready())
	conf, err := libcni.LoadNetworkConf(n.ConfDir, "mesh")
	n.must(err)
	if got := string(conf.Plugins[0].Bytes); !strings.Contains(got, `"socket":"/run/a.sock"`) || n.chain() != "ambit-cni" {
		t.Errorf("the network is %s", got)
	}
	in := n.once()
	if writes := in.Counters.ConfigWrites.Load(); writes != 0 {
		t.Errorf("a second sync made %d writes", writes)
	}
	n.must(Leave(n.ConfDir))
	n.want("no configuration")
}

func TestStaysInTheChain(t *testing.T) {
	n := newNode(t)
	in := New(n.Options)
	in.timing.period, in.timing.minBackoff = time.Hour, 0 // events alone must do
	stop := n.run(in)
	n.eventually("a wait", func() bool { return errors.Is(in.Ready(), errWaiting) })
	n.write("10.conflist", list("ptp"))
	n.awaitChain("ptp ambit-cni")
	n.must(os.WriteFile(n.path("10.conflist"), []byte(list("ptp", "portmap")), 0o600))
	n.awaitChain("ptp portmap ambit-cni")
	n.write("20.conflist", list("macvlan"))
	n.write("05.conflist", list("bridge"))
	n.awaitChain("bridge ambit-cni")
	n.must(errors.Join(os.Remove(n.path("10.conflist")), os.Remove(n.path("05.conflist"))))
	n.awaitChain("macvlan ambit-cni")
	n.must(os.Remove(n.program()))
	n.eventually("the program", func() bool { return hasContent(n.program(), []byte("version 1")) })

	stop()
	if n.chain() != "macvlan ambit-cni" || n.content(n.program()) != "version 1" {
		t.Fatalf("stopping left the chain %q", n.chain())
	}
	n.write("20.conflist", list("ipvlan"))
	n.run(New(n.Options))
	n.awaitChain("ipvlan ambit-cni")
}

func TestFindsAFolderMadeLater(t *testing.T) {
	n := newNode(t)
	n.ConfDir = n.path("net.d")
	in := New(n.Options)
	in.timing.period = 10 * time.Millisecond
	n.run(in)
	n.eventually("a wait", func() bool { return errors.Is(in.Ready(), errWaiting) })
	n.must(os.Mkdir(n.ConfDir, 0o755))
	n.write("10.conflist", list("ptp"))
	n.awaitChain("ptp ambit-cni")
}

func TestFightIsReportedAndBackedOff(t *testing.T) {
	n := newNode(t)
	in := New(n.Options)
	in.timing.minBackoff, in.timing.maxBackoff, in.timing.backoffReset = time.Hour, 4*time.Hour, 10*time.Hour
	undo := func(times int, after time.Duration, writes, fights int64) {
		t.Helper()
		in.lastWrite = in.lastWrite.Add(-after)
		for range times {
			n.write("10.conflist", list("cilium-cni"))
			in.sync()
		}
		if c := [2]int64{in.Counters.ConfigWrites.Load(), in.Counters.Fights.Load()}; c != [2]int64{writes, fights} {
			t.Fatalf("%+v, want %d writes and %d fights", c, writes, fights)
		}
	}
	undo(20, 0, writesBeforeBackoff, 1)
	if err := in.Ready(); !errors.Is(err, errFight) {
		t.Errorf("Ready() = %v", err)
	}
	undo(3, time.Hour, writesBeforeBackoff+1, 2)
	undo(3, time.Hour, writesBeforeBackoff+1, 2) // the wait has doubled
	undo(3, 11*time.Hour, writesBeforeBackoff+4, 2)
	n.must(in.Ready())
}

func TestNeverWritesOverAnUnreadChange(t *testing.T) {
	n := newNode(t)
	for name, content := range map[string]string{"10.conflist": list("ptp"), "05.conf": single} {
		n.write(name, content)
		file, err := read(n.path(name))
		n.must(err)
		conf, err := parse(file)
		n.must(err)
		n.write(name, "newer")
		if err := conf.save(conf.plugins); !errors.Is(err, errChanged) || n.content(n.path(name)) != "newer" {
			t.Errorf("saving a stale %s: %v", name, err)
		}
	}
	// The change lands after the last look.
	n.write("temp", "ours")
	if errors.Is(exchange(n.path("temp"), n.path("temp")), errors.ErrUnsupported) {
		return
	}
	err := swapIn(n.path("temp"), n.path("10.conflist"), []byte("older"), []byte("ours"))
	if got := n.content(n.path("10.conflist")); !errors.Is(err, errChanged) || got != "newer" {
		t.Errorf("swapIn = %v, leaving %q", err, got)
	}
}

func TestLeave(t *testing.T) {
	n := newNode(t)
	n.write("10.conflist", list("ptp", "istio-cni"))
	n.write("20.conflist", list("bridge", "ambit-cni"))
	n.write("30.conflist", list("macvlan"))
	n.write("40.conf", `{"name":"m","type":"multus","delegates":[`+list("ptp", "ambit-cni")+`]}`)
	n.once()
	if err := Leave(n.ConfDir); err == nil || !strings.Contains(err.Error(), "40.conf") {
		t.Fatalf("with a file that still names the plugin, Leave() = %v", err)
	}
	n.write("40.conf", "{")
	n.must(Leave(n.ConfDir))
	n.must(Leave(n.ConfDir))
	if configured, joined := Inspect(n.ConfDir); !configured || joined || n.chain() != "ptp istio-cni" {
		t.Errorf("Inspect() = %v, %v; chain %q", configured, joined, n.chain())
	}
	n.must(os.Remove(n.path("10.conflist")))
	if n.chain() != "bridge" || n.content(n.path("30.conflist")) != list("macvlan") {
		t.Errorf("the next chain is %q", n.chain())
	}
}

func TestThePluginStaysWhereTeardownCouldCallIt(t *testing.T) {
	for found, want := range map[string]bool{"containerd": false, "": true, "crio": true, "containerd crio": true, "containerd multus-shim": true} {
		n, proc := newNode(t), t.TempDir()
		n.once()
		for pid, name := range strings.Fields(found) {
			dir := filepath.Join(proc, fmt.Sprint(pid))
			n.must(errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(dir+"/comm", []byte(name+"\n"), 0o600), os.WriteFile(filepath.Join(n.BinDir, name), nil, 0o600)))
		}
		kept, err := RemovePlugin(n.BinDir, proc)
		if _, absent := os.Stat(n.program()); err != nil || kept != want || (absent == nil) != want {
			t.Errorf("with %q: RemovePlugin() = %v, %v, and the program: %v", found, kept, err, absent)
		}
	}
}

func TestACleanupSearchesTheFoldersOfEveryPlatform(t *testing.T) {
	n := newNode(t)
	var chart map[string]struct{ CNIConfDir, CNIBinDir string }
	n.must(yaml.Unmarshal([]byte(n.content("../../../deploy/chart/files/platforms.yaml")), &chart))
	for name, p := range chart {
		if conf, bin := cmp.Or(p.CNIConfDir, chart["usual"].CNIConfDir), cmp.Or(p.CNIBinDir, chart["usual"].CNIBinDir); !slices.Contains(Platforms[conf], bin) {
			t.Errorf("%s has %s and %s", name, conf, bin)
		}
	}
}
