package plugin

import (
	"encoding/json"
	"reflect"
	"testing"
	"unicode/utf8"

	"github.com/containernetworking/cni/pkg/skel"

	"github.com/ambit-mesh/ambit/agent/internal/cni"
)

// FuzzInput checks that the agent can read whatever the plugin makes of its input.
// It calls no socket, since the input names one.
func FuzzInput(f *testing.F) {
	const args = "IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web;K8S_POD_UID=u"
	for _, seed := range []string{
		`{"cniVersion":"1.1.0","name":"pods","exclude_namespaces":["shop"],"prevResult":{"ips":[{"address":"10.0.0.2/16"},{"address":"fd00::2/64"}]}}`,
		`{"cniVersion":"0.2.0","prevResult":{"ip4":{"ip":"10.0.0.2/16"}}}`,
		`{"cni.dev/valid-attachments":[{"containerID":"c","ifname":"eth0"}]}`,
		`{"prevResult":null}`, "null", "",
	} {
		f.Add([]byte(seed), args)
	}
	f.Fuzz(func(t *testing.T, stdin []byte, args string) {
		c, err := parse(cni.Add, &skel.CmdArgs{StdinData: stdin, Args: args})
		if err != nil || !utf8.ValidString(args) {
			return
		}
		var read cni.Request
		text, err := json.Marshal(c.request)
		if err == nil {
			err = json.Unmarshal(text, &read)
		}
		if len(c.request.Valid) == 0 {
			read.Valid = c.request.Valid
		}
		if err != nil || !reflect.DeepEqual(read, c.request) {
			t.Errorf("the plugin sends %+v, and the agent reads %+v: %v", c.request, read, err)
		}
	})
}
