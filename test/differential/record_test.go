package differential_test

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ambit-mesh/ambit/client"
)

var record = flag.Bool("record", false, "write what istiod serves for each scenario beside it, as its golden")

// record writes istiod's view of the cluster, without the markers, as a golden.
func (r *rig) record(path string) {
	kept := r.markers
	defer func() { r.markers = kept }()
	r.markers = nil
	r.sync()
	err := poll(waitTimeout, func() error {
		if slices.ContainsFunc(view(r.theirs), func(resource client.Resource) bool { return strings.Contains(resource.Name, "marker/") }) {
			return errors.New("istiod still serves a marker")
		}
		return r.differences()
	})
	golden := fmt.Sprintf("{\n \"Address\": {%s\n },\n \"Authorization\": {%s\n }\n}\n", r.lines(client.Address), r.lines(client.Authorization))
	if err = cmp.Or(err, os.WriteFile(path, []byte(golden), 0o600)); err != nil {
		r.t.Fatal(err)
	}
}

var (
	addressField = regexp.MustCompile(`"address(es)?":(\[[^\]{]*\]|"[^"]*")`)
	quoted       = regexp.MustCompile(`"[^"]*"`)
)

// lines gives a line for each resource, in protobuf JSON with IP addresses as text.
func (r *rig) lines(t client.Type) string {
	var lines []string
	for _, resource := range r.theirs.Resources(t) {
		if resource.Name == "default/kubernetes.default.svc.cluster.local" {
			continue
		}
		loose, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(resource.Message())
		compact, err2 := json.Marshal(json.RawMessage(loose))
		if err = cmp.Or(err, err2); err != nil {
			r.t.Fatal(err)
		}
		text := addressField.ReplaceAllStringFunc(string(compact), func(field string) string {
			return quoted.ReplaceAllStringFunc(field, func(value string) string {
				raw, _ := base64.StdEncoding.DecodeString(strings.Trim(value, `"`)) // the field's name is no address
				if ip, ok := netip.AddrFromSlice(raw); ok {
					return `"` + ip.String() + `"`
				}
				return value
			})
		})
		if t == client.Address {
			text = fmt.Sprintf("{%q:%s}", strings.ToLower(string(resource.Message().ProtoReflect().Descriptor().Name())), text)
		}
		lines = append(lines, fmt.Sprintf("\n  %q: %s", resource.Name, text))
	}
	return strings.Join(lines, ",")
}
