package cluster

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The two namespaces each have a client and a server on every node. Only the first joins the mesh.
const meshed, plain = "shop", "plain"

// A flow is the calls from one namespace's clients to one's Service.
type flow struct{ from, to string }

var flows = []flow{{meshed, meshed}, {meshed, plain}, {plain, meshed}, {plain, plain}}

// An outcome is how a call went. It is proxied if either end was captured.
type outcome string

const (
	direct  outcome = "direct"
	proxied outcome = "proxied"
	failed  outcome = "failed"
	pending outcome = "pending"
)

// An expectation has the outcomes that each flow's calls may have.
type expectation map[flow][]outcome

// expect wants every call outside the mesh to be direct, and every other to have one of the outcomes.
func expect(outcomes ...outcome) expectation {
	return expectation{{meshed, meshed}: outcomes, {meshed, plain}: outcomes, {plain, meshed}: outcomes, {plain, plain}: {direct}}
}

type call struct {
	flow
	node    string
	began   time.Time
	outcome outcome
	detail  string
}

// startTraffic deploys the two namespaces, outside the mesh. Each client opens ten connections
// a second to each Service until the test ends.
func (l *lab) startTraffic() {
	l.t.Helper()
	apply := func(file, targets string) {
		l.write(l.dir+"/"+file, strings.NewReplacer("$PROBE", probeImage, "$TARGETS", targets).Replace(string(must(os.ReadFile("testdata/"+file)))))
		l.sh(fmt.Sprintf("for n in %s %s; do kubectl -n $n apply -f %s; done", meshed, plain, file))
	}
	l.sh("kubectl create namespace " + meshed + "; kubectl create namespace " + plain)
	apply("servers.yaml", "")
	var targets []string
	for _, namespace := range []string{meshed, plain} {
		ip := l.sh("kubectl -n " + namespace + " rollout status deployment/server >&2; kubectl -n " + namespace + " get service server -o jsonpath={.spec.clusterIP}")
		targets = append(targets, namespace+"="+ip+":80")
	}
	apply("clients.yaml", strings.Join(targets, " "))
	l.settle(expect(direct))
}

// calls returns, in order, those that began at a time or after it.
func (l *lab) calls(since time.Time) []call {
	latest := map[call]call{}
	for _, node := range l.Nodes {
		for _, from := range []string{meshed, plain} {
			text, _ := os.ReadFile(node.Path("/var/log/calls/" + from)) // its client may not have started
			for line := range strings.Lines(string(text)) {
				if !strings.HasSuffix(line, "\n") {
					break // it is being written
				}
				fields := append(strings.SplitN(strings.TrimSpace(line), " ", 4), "")
				key := call{flow: flow{from, fields[1]}, node: node.Name, began: time.Unix(0, must(strconv.ParseInt(fields[0], 10, 64)))}
				if !key.began.Before(since) {
					latest[key] = call{key.flow, key.node, key.began, outcome(fields[2]), fields[3]}
				}
			}
		}
	}
	return slices.SortedFunc(maps.Values(latest), func(a, b call) int { return a.began.Compare(b.began) })
}

// finished waits until every client has made twenty more calls to each Service, and returns the
// calls from a time until then, once they have ended.
func (l *lab) finished(since time.Time) (calls []call) {
	l.t.Helper()
	now := time.Now()
	l.eventually(func() error {
		counts := map[call]int{}
		for _, c := range l.calls(now) {
			counts[call{flow: c.flow, node: c.node}]++
		}
		if len(counts) < len(flows)*len(l.Nodes) || slices.Min(slices.Collect(maps.Values(counts))) < 20 {
			return errors.New("a client is making no calls")
		}
		return nil
	})
	until := time.Now()
	l.eventually(func() error {
		// A call that is pending for longer than its timeouts allow died with its node.
		calls = slices.DeleteFunc(l.calls(since), func(c call) bool {
			return c.began.After(until) || c.outcome == pending && time.Since(c.began) > 45*time.Second
		})
		if slices.ContainsFunc(calls, func(c call) bool { return c.outcome == pending }) {
			return errors.New("a call has not ended")
		}
		return nil
	})
	return calls
}

// surprises describes the calls that went against an expectation.
func (l *lab) surprises(calls []call, want expectation) error {
	var lines []string
	for _, c := range calls {
		if !slices.Contains(want[c.flow], c.outcome) {
			lines = append(lines, fmt.Sprintf("%6.1fs %s on %s to %s: %s %s", c.began.Sub(l.began).Seconds(), c.from, c.node, c.to, c.outcome, c.detail))
		}
	}
	n := len(lines)
	if n == 0 {
		return nil
	} else if n > 20 {
		lines = slices.Replace(lines, 10, n-10, "...")
	}
	return fmt.Errorf("%d of %d calls went wrong:\n%s", n, len(calls), strings.Join(lines, "\n"))
}

// settle waits for two seconds in which all calls go as expected.
func (l *lab) settle(want expectation) {
	l.t.Helper()
	l.eventually(func() error { return l.surprises(l.finished(time.Now()), want) })
}

// during runs steps, and counts the calls from their start until two seconds after their end. The
// test fails, and goes on, if any went against the expectation.
func (l *lab) during(name string, want expectation, steps func()) {
	l.t.Helper()
	l.duringAllBut(0, name, want, steps)
}

// duringAllBut is during for steps that may fail a few calls to or from the mesh.
func (l *lab) duringAllBut(mayFail int, name string, want expectation, steps func()) {
	l.t.Helper()
	began := time.Now()
	steps()
	calls, counts := l.finished(began), map[outcome]int{}
	for _, c := range calls {
		counts[c.outcome]++
	}
	l.logf("%s: %d connections, of which %d failed and %d were proxied", name, len(calls), counts[failed], counts[proxied])
	if counts[failed] <= mayFail {
		calls = slices.DeleteFunc(calls, func(c call) bool { return c.outcome == failed && c.flow != flow{plain, plain} })
	}
	if err := l.surprises(calls, want); err != nil {
		l.t.Errorf("%s: %v", name, err)
	}
}
