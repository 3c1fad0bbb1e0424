package conformance

import (
	"encoding/base64"
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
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
	want     xdstest.State
	root     string
}

type scenario struct {
	name  string
	steps []step
}

var rootNamespace = regexp.MustCompile(`(?m)^\s*rootNamespace:\s*"?([a-z0-9-]+)`)

func loadScenarios(t *testing.T) (all []scenario) {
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
			s.steps = append(s.steps, st)
		}
		if len(s.steps) > 0 {
			all = append(all, s)
		}
	}
	if len(all) < 24 {
		t.Fatalf("found only %d scenarios", len(all))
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
