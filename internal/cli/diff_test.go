package cli_test

import (
	"strconv"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

func startPair(t *testing.T) (ours, theirs *stubServer, command string) {
	ours = startStub(t, "127.0.0.1:0", map[string]proto.Message{"a": &workload.Workload{AuthorizationPolicies: []string{"x", "y"}}})
	theirs = startStub(t, "127.0.0.1:0", map[string]proto.Message{"a": &workload.Workload{AuthorizationPolicies: []string{"y", "x"}}})
	return ours, theirs, "diff --server " + ours.addr + " --against " + theirs.addr
}

func TestDiffOnce(t *testing.T) {
	ours, theirs, command := startPair(t)
	invoke(t, command+" --grace 1h -o json").expect(t, 0, "[]\n", "Resources compared: 1.")

	ours.set("b", &workload.Workload{Addresses: [][]byte{{10, 0, 0, 1}}})
	theirs.set("b", &workload.Workload{})
	theirs.set("ns/p", &security.Authorization{})
	invoke(t, command+" --grace 10ms").expect(t, 1, "Authorization ns/p is only in theirs ("+theirs.addr+`)
Workload b differs
  addresses
    ours:   [10.0.0.1]
    theirs: []
`, "Lasting differences: 2.")

	theirs.stop()
	invoke(t, command).expect(t, 1, "", "no server is listening at "+theirs.addr)
}

func TestDiffFinishesUnderChurn(t *testing.T) {
	ours, theirs, command := startPair(t)
	// Their side is always five pods behind, so the two are never equal.
	go func() {
		for n := 0; t.Context().Err() == nil; n++ {
			ours.set(strconv.Itoa(n), &workload.Workload{})
			if n >= 5 {
				theirs.set(strconv.Itoa(n-5), &workload.Workload{})
			}
			time.Sleep(20 * time.Millisecond)
		}
	}()
	invoke(t, command+" --grace 1h").expect(t, 0, "", "Lasting differences: 0.")
}

func TestDiffWatch(t *testing.T) {
	ours, theirs, command := startPair(t)
	in := invoke(t, command+" --watch --grace 10ms -o json")
	in.stderr.await(t, "comparing")
	ours.set("b", &workload.Workload{})
	in.stdout.await(t, `{"type":"DIFFERENCE","kind":"Workload","name":"b","only":"ours"}`)
	theirs.set("b", &workload.Workload{})
	in.stdout.await(t, `{"type":"RESOLVED","kind":"Workload","name":"b"}`)
	in.stdout.await(t, `{"type":"CHANGE","kind":"Workload","name":"b","removed":false,"first":"ours","leadSeconds":`)
	in.interrupt()
	if code := in.wait(); code != 1 {
		t.Errorf("got status %d after a lasting difference", code)
	}
	in.stdout.await(t, `{"type":"SUMMARY","resources":2,"lasting":1,"pending":0,"ours":{"first":1,`)

	in = invoke(t, command+" --watch")
	in.stderr.await(t, "comparing")
	theirs.stop()
	in.stderr.await(t, "reconnecting")
	in.interrupt()
	if code := in.wait(); code != 1 {
		t.Errorf("got status %d with a server away", code)
	}
	in.stdout.await(t, "was first for 0 of 0 changes")
}
