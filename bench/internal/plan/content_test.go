package plan

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

func TestIdentifyIgnoresOnlyMeaninglessOrder(t *testing.T) {
	encode := func(ips string, policies []string, ports ...uint32) []byte {
		w := &workload.Workload{Uid: "w", AuthorizationPolicies: policies, Services: map[string]*workload.PortList{"s": {}}}
		for _, ip := range []byte(ips) {
			w.Addresses = append(w.Addresses, []byte{10, 0, 0, ip})
		}
		for _, port := range ports {
			w.Services["s"].Ports = append(w.Services["s"].Ports, &workload.Port{ServicePort: port})
		}
		body, err := proto.Marshal(&workload.Address{Type: &workload.Address_Workload{Workload: w}})
		if err != nil {
			t.Fatal(err)
		}
		return body
	}
	s, err := (&builder{}).describe(cache.Address, encode("12", []string{"a", "b"}, 80, 443))
	if err != nil {
		t.Fatal(err)
	}
	p := &Plan{Resources: []Resource{{Type: cache.Address, states: []state{s}}}}
	for name, c := range map[string]struct {
		body []byte
		want Content // Absent for unknown
	}{
		"reordered":           {encode("12", []string{"b", "a"}, 443, 80), s.full},
		"reordered, remote":   {encode("12", nil, 443, 80), s.remote},
		"another first IP":    {encode("21", []string{"a", "b"}, 80, 443), Absent},
		"a policy is missing": {encode("12", []string{"a"}, 80, 443), Absent},
		"another port":        {encode("12", []string{"a", "b"}, 80, 444), Absent},
		"no message":          {[]byte{0xff}, Absent},
	} {
		if got, known := p.Identify(0, c.body); known != (c.want != Absent) || known && got != c.want || got == Absent {
			t.Errorf("%s: got %x, %v; want %x", name, got, known, c.want)
		}
	}
}
