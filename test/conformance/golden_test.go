package conformance

import (
	"encoding/base64"
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

// A step is a whole cluster, and what istiod served for it.
type step struct {
	name     string
	manifest []byte
	// remotes has the manifest of each remote cluster that is a member, by its ID.
	remotes map[string][]byte
	want    xdstest.State
	root    string
}

type scenario struct {
	name  string
	steps []step
}

// loadScenarios returns those of one cluster, or those of several.
func loadScenarios(t *testing.T, multicluster bool) []scenario {
	t.Helper()
	all := slices.DeleteFunc(loadAll(t), func(s scenario) bool { return strings.HasPrefix(s.name, "multi-") != multicluster })
	if least := map[bool]int{false: 24, true: 5}[multicluster]; len(all) < least {
		t.Fatalf("found only %d scenarios", len(all))
	}
	return all
}

var rootNamespace = regexp.MustCompile(`(?m)^\s*rootNamespace:\s*"?([a-z0-9-]+)`)

func loadAll(t *testing.T) (all []scenario) {
	t.Helper()
	folders, _ := filepath.Glob("../../testdata/*/*") // the pattern is valid
	for _, folder := range folders {
		s := scenario{name: filepath.Base(folder)}
		goldens, _ := filepath.Glob(filepath.Join(folder, "*.json"))
		for _, golden := range goldens {
			base := strings.TrimSuffix(golden, ".json")
			st := step{name: filepath.Base(base), manifest: readFile(t, base+".yaml"), want: parseGolden(t, readFile(t, golden)), root: "istio-system"}
			if m := rootNamespace.FindSubmatch(st.manifest); m != nil {
				st.root = string(m[1])
			}
			remotes, _ := filepath.Glob(base + ".*.yaml")
			st.remotes = map[string][]byte{}
			for _, path := range remotes {
				st.remotes[strings.TrimSuffix(strings.TrimPrefix(path, base+"."), ".yaml")] = readFile(t, path)
			}
			s.steps = append(s.steps, st)
		}
		if len(s.steps) > 0 {
			all = append(all, s)
		}
	}
	return all
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

var (
	addressField = regexp.MustCompile(`"address(es)?":\s*(\[[^\]{]*\]|"[^"]*")`)
	quoted       = regexp.MustCompile(`"[^"]*"`)
)

// parseGolden reads protobuf JSON in which IP addresses are text, not base64.
func parseGolden(t *testing.T, text []byte) xdstest.State {
	t.Helper()
	text = addressField.ReplaceAllFunc(text, func(field []byte) []byte {
		return quoted.ReplaceAllFunc(field, func(value []byte) []byte {
			if ip, err := netip.ParseAddr(strings.Trim(string(value), `"`)); err == nil {
				return []byte(`"` + base64.StdEncoding.EncodeToString(ip.AsSlice()) + `"`)
			}
			return value
		})
	})
	var golden struct{ Address, Authorization map[string]json.RawMessage }
	if err := json.Unmarshal(text, &golden); err != nil {
		t.Fatal(err)
	}
	state := xdstest.NewState()
	set := func(typ cache.Type, name string, raw json.RawMessage, m proto.Message) {
		if err := protojson.Unmarshal(raw, m); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		body, err := proto.Marshal(m)
		if err == nil {
			err = state.Set(typ, name, body)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	for name, raw := range golden.Address {
		set(cache.Address, name, raw, &workload.Address{})
	}
	for name, raw := range golden.Authorization {
		set(cache.Authorization, name, raw, &security.Authorization{})
	}
	return state
}
