package diff

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

func parse[M proto.Message](m M, text string) M {
	if err := prototext.Unmarshal([]byte(text), m); err != nil {
		panic(err)
	}
	return m
}

func pod(text string) []client.Resource {
	return []client.Resource{{Name: "r", Version: text, Workload: parse(&workload.Workload{}, text)}}
}

func service(text string) []client.Resource {
	return []client.Resource{{Name: "r", Service: parse(&workload.Service{}, text)}}
}

func policy(text string) []client.Resource {
	return []client.Resource{{Name: "r", Authorization: parse(&security.Authorization{}, text)}}
}

func TestCompare(t *testing.T) {
	const one, two = `"\x0a\x00\x00\x01"`, `"\x0a\x00\x00\x02"`
	newer := pod(``)
	newer[0].Workload.ProtoReflect().SetUnknown([]byte{0xf8, 0x07, 0x01})
	for _, tc := range []struct {
		ours, theirs []client.Resource
		want         string
	}{
		{pod(`authorization_policies:["a","b"]`), pod(`authorization_policies:["b","a"]`), ``},
		{
			policy(`groups{} groups{rules{matches{destination_ports:[1,2]} matches{namespaces{exact:"a"}}}}`),
			policy(`groups{rules{matches{namespaces{exact:"a"}} matches{destination_ports:[2,1]}}} groups{}`), ``,
		},
		{policy(`groups{}`), policy(``), `Authorization r: groups is [{}] in ours and [] in theirs`},
		{service(``), policy(``), `Authorization r: only in theirs Service r: only in ours`},
		{pod(`authorization_policies:["a","a","b"]`), pod(`authorization_policies:["c","b","a"]`), `Workload r: authorization_policies is ["a"] in ours and ["c"] in theirs`},
		{pod(`addresses:[` + one + `,` + two + `]`), pod(`addresses:[` + two + `,` + one + `]`), `Workload r: addresses is [10.0.0.1, 10.0.0.2] in ours and [10.0.0.2, 10.0.0.1] in theirs`},
		{service(`addresses{address:` + one + ` length:0}`), service(`addresses{address:` + one + `}`), `Service r: addresses is [{address: 10.0.0.1, length: 0}] in ours and [{address: 10.0.0.1}] in theirs`},
		{service(`load_balancing{routing_preference:[ZONE,NODE]}`), service(`load_balancing{routing_preference:[NODE,ZONE]}`), `Service r: load_balancing.routing_preference is [ZONE, NODE] in ours and [NODE, ZONE] in theirs`},
		{pod(`status:UNHEALTHY locality{}`), pod(``), `Workload r: status is UNHEALTHY in ours and HEALTHY in theirs; locality is {} in ours and (unset) in theirs`},
		{pod(`services{key:"a" value{ports{service_port:1}}}`), pod(`services{key:"a" value{}} services{key:"b" value{}}`), `Workload r: services["a"].ports is [{service_port: 1}] in ours and [] in theirs; services["b"] is (unset) in ours and {} in theirs`},
		{pod(``), newer, `Workload r: (unknown fields) is (unset) in ours and 0xf80701 in theirs`},
	} {
		if got := fmt.Sprint(Compare(tc.ours, tc.theirs)); got != "["+tc.want+"]" {
			t.Errorf("got  %s\nwant [%s]", got, tc.want)
		}
	}
}
