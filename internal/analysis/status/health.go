package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// maxNamed bounds the names of a problem.
const maxNamed = 10_000

// NodeHealth is the worst state among a node's proxies and agents.
type NodeHealth struct {
	*ambitv1.Node
	Lag, Latency time.Duration
	// Syncing means that one has not answered its first state.
	Syncing bool
	// Rejections are those that still stand.
	Rejections []*ambitv1.Nack
	// Replica serves its proxy, or else its agent.
	Replica string
}

// NoProxy reports whether it has meshed pods, and nothing to serve them.
func (h NodeHealth) NoProxy() bool { return h.GetAmbientPods() > 0 && h.GetProxies() == 0 }

// Behind reports whether it has owed an answer for too long.
func (h NodeHealth) Behind() bool { return h.Lag > LaggingAfter }

// Rejecting reports whether a rejection still stands.
func (h NodeHealth) Rejecting() bool { return len(h.Rejections) > 0 }

// Nodes returns the health of each node of a status, sorted by name. A client that only
// reads is no part of any.
func Nodes(s *ambitv1.StatusResponse) []NodeHealth {
	nodes := make(map[string]NodeHealth, len(s.GetNodes()))
	for _, n := range s.GetNodes() {
		nodes[n.GetName()] = NodeHealth{Node: n}
	}
	for i, c := range s.GetClients() {
		h, known := nodes[ServedNode(c)]
		if !known || superseded(s.GetClients(), i) {
			continue
		}
		h.Lag, h.Latency = max(h.Lag, c.GetLag().AsDuration()), max(h.Latency, c.GetLatency().AsDuration())
		h.Syncing = h.Syncing || c.GetDelivery() == ambitv1.Delivery_DELIVERY_SYNCING
		h.Rejections, h.Replica = append(h.Rejections, c.GetRejections()...), cmp.Or(h.Replica, c.GetReplica())
		nodes[c.GetNode()] = h
	}
	return slices.SortedFunc(maps.Values(nodes), func(a, b NodeHealth) int { return CompareNodes(a.Node, b.Node) })
}

// ServedNode returns the node of a proxy or an agent, and "" for any other client.
func ServedNode(c *ambitv1.Client) string {
	if c.GetKind() == ambitv1.Client_KIND_OTHER {
		return ""
	}
	return c.GetNode()
}

// The codes of problems.
const (
	CodeReplicaUnreachable = "replica-unreachable"
	CodeReplicaUnready     = "replica-unready"
	CodeReplicaStale       = "replica-stale"
	CodeNoProxy            = "no-proxy"
	CodeRejected           = "rejected"
	CodeBehind             = "behind"
	CodeNoAgent            = "no-agent"
	CodeBrokenCapture      = "broken-capture"
	CodePendingCapture     = "pending-capture"
	CodeCluster            = fact.CodeRemoteCluster
	CodeFailingClosed      = "failing-closed"

	// A replica raises these about itself, as its alarms.
	CodeServingExpiring      = "serving-certificate-expiring"
	CodeCAExpiring           = "ca-expiring"
	CodeRefusingCertificates = "refusing-certificates"
	CodeEvicting             = "evicting"
	CodeSlow                 = "slow-pushes"
	CodeSlowAnswers          = "slow-answers"
)

// problemKinds are in the order in which they are listed.
var problemKinds = []struct {
	code, summary   string
	critical, nodes bool
}{
	{CodeReplicaUnready, "Replicas that are not ready", true, false},
	{CodeReplicaStale, "Replicas that may be out of date", true, false},
	{CodeNoProxy, "Nodes with meshed pods and no proxy", true, true},
	{CodeBrokenCapture, "Nodes with pods whose capture is broken", true, true},
	{CodePendingCapture, "Nodes whose agent has pods waiting, and no ztunnel", true, true},
	{CodeServingExpiring, "Replicas whose serving certificate has under six hours left", true, false},
	{CodeReplicaUnreachable, "Replicas that do not answer", false, false},
	{CodeRejected, "Nodes that reject their config", false, true},
	{CodeBehind, fmt.Sprintf("Nodes more than %v behind", LaggingAfter), false, true},
	{CodeNoAgent, "Nodes with meshed pods and no agent", false, true},
	{CodeCAExpiring, "Replicas whose CA has under 30 days left", false, false},
	{CodeRefusingCertificates, "Replicas that keep refusing certificate requests", false, false},
	{CodeEvicting, "Replicas that keep closing the streams of slow clients", false, false},
	{CodeSlow, fmt.Sprintf("Replicas whose p99 has been over %v for ten minutes", LaggingAfter), false, false},
	{CodeSlowAnswers, "Replicas with a node that has been slow to answer for ten minutes", false, false},
	{CodeCluster, "Remote clusters that are not read as they should be", false, false},
	{CodeFailingClosed, "Failing closed", false, false},
}

// Codes returns those of a node's problems. agents says that the fleet uses ambit's agent.
func (h NodeHealth) Codes(agents bool) (codes []string) {
	add := func(code string, has bool) {
		if has {
			codes = append(codes, code)
		}
	}
	hasPod := func(state ambitv1.ObservedPod_State) bool {
		return slices.ContainsFunc(h.GetObserved().GetPods(), func(p *ambitv1.ObservedPod) bool { return p.GetState() == state })
	}
	add(CodeNoProxy, h.NoProxy())
	add(CodeBrokenCapture, hasPod(ambitv1.ObservedPod_BROKEN))
	add(CodePendingCapture, hasPod(ambitv1.ObservedPod_PENDING) && h.GetObserved().GetZtunnels() == 0 && !h.NoProxy())
	add(CodeRejected, h.Rejecting())
	add(CodeBehind, h.Behind())
	add(CodeNoAgent, agents && h.GetAmbientPods() > 0 && h.GetAgents() == 0)
	return codes
}

// UsesAgents reports whether any agent is connected, or was found. With istio-cni none is.
func UsesAgents(s *ambitv1.StatusResponse) bool {
	return slices.ContainsFunc(s.GetNodes(), func(n *ambitv1.Node) bool { return n.GetAgents() > 0 || n.GetObserved() != nil }) ||
		slices.ContainsFunc(s.GetUnreachable(), func(u *ambitv1.Unreachable) bool { return u.GetKind() == "agent" })
}

// Judge gives the verdict on a merged status. "ambit status" and the dashboard both show it.
// It leaves out the replicas that [Transitions.Excused] has returned.
func Judge(s *ambitv1.StatusResponse, excused Transitions) *ambitv1.Health {
	s = excused.without(s)
	names := replicaProblems(s)
	troubled, proxies, agents := 0, uint32(0), UsesAgents(s)
	for _, h := range Nodes(s) {
		codes := h.Codes(agents)
		for _, code := range codes {
			names[code] = append(names[code], h.GetName())
		}
		troubled, proxies = troubled+min(len(codes), 1), proxies+h.GetProxies()
	}

	out := &ambitv1.Health{State: ambitv1.Health_STATE_OK, Summary: "Config is reaching every node that needs it"}
	for _, kind := range problemKinds {
		if len(names[kind.code]) == 0 {
			continue
		}
		p := &ambitv1.Health_Problem{Code: kind.code, State: ambitv1.Health_STATE_WARNING, Summary: kind.summary, Names: FirstNames(names[kind.code], maxNamed), Nodes: kind.nodes}
		if kind.critical {
			p.State = ambitv1.Health_STATE_CRITICAL
		}
		out.State, out.Problems = max(out.GetState(), p.GetState()), append(out.Problems, p)
	}
	ailing := len(names[CodeReplicaUnreachable])
	for _, r := range s.GetReplicas() {
		if r.GetUnready()+r.GetDegraded() != "" || len(OwnAlarms(r)) > 0 {
			ailing++
		}
	}
	switch {
	case len(s.GetReplicas()) == 0:
		out.State, out.Summary = ambitv1.Health_STATE_CRITICAL, "No replica answers"
	case ailing > 0 && troubled > 0:
		out.Summary = fmt.Sprintf("%s and %s need attention", outOf(ailing, len(s.GetReplicas())+len(names[CodeReplicaUnreachable]), "replica"), outOf(troubled, len(s.GetNodes()), "node"))
	case ailing > 0:
		out.Summary = needAttention(ailing, len(s.GetReplicas())+len(names[CodeReplicaUnreachable]), "replica")
	case troubled > 0:
		out.Summary = needAttention(troubled, len(s.GetNodes()), "node")
	case len(names[CodeSlowAnswers]) > 0:
		out.Summary = "Some nodes have been slow to answer"
	case len(names[CodeCluster]) > 0:
		out.Summary = needAttention(int(FirstNames(names[CodeCluster], 0).GetTotal()), len(Clusters(s)), "remote cluster")
	case len(out.GetProblems()) > 0:
		out.Summary = "Some config is held back or refused"
	case proxies == 0:
		out.State, out.Summary = ambitv1.Health_STATE_IDLE, "No proxy is connected, and no pod needs one"
	}
	return out
}

// OwnAlarms returns those of a replica's alarms that are not the fault of its nodes.
func OwnAlarms(r *ambitv1.Replica) []string {
	return slices.DeleteFunc(slices.Clone(r.GetAlarms()), func(code string) bool { return code == CodeSlowAnswers })
}

// replicaProblems returns the names that have each problem, by its code.
func replicaProblems(s *ambitv1.StatusResponse) map[string][]string {
	names := map[string][]string{}
	for _, u := range s.GetUnreachable() {
		if u.GetKind() == "replica" {
			names[CodeReplicaUnreachable] = append(names[CodeReplicaUnreachable], u.GetName())
		}
	}
	for _, r := range s.GetReplicas() {
		if r.GetUnready() != "" {
			names[CodeReplicaUnready] = append(names[CodeReplicaUnready], r.GetName())
		} else if r.GetDegraded() != "" {
			names[CodeReplicaStale] = append(names[CodeReplicaStale], r.GetName())
		}
		for _, code := range r.GetAlarms() {
			names[code] = append(names[code], r.GetName())
		}
		for _, f := range r.GetFindings() {
			switch {
			case !f.GetClosed(): // only the dashboard asks for those
			case f.GetCode() == CodeCluster:
				names[CodeCluster] = append(names[CodeCluster], strings.TrimPrefix(f.GetObject(), "Cluster "))
			case f.GetCode() != CodeReplicaUnready:
				names[CodeFailingClosed] = append(names[CodeFailingClosed], f.GetObject())
			}
		}
		// One that is slow to be listed has no finding. One that is synced has one if its new
		// kubeconfig has failed, and none while that is only being tried.
		for _, c := range r.GetRemotes() {
			if c.GetState() != ambitv1.RemoteCluster_STATE_SYNCED {
				names[CodeCluster] = append(names[CodeCluster], c.GetId())
			}
		}
	}
	return names
}

func outOf(n, all int, noun string) string {
	if all != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d of %d %s", n, all, noun)
}

func needAttention(n, all int, noun string) string {
	if n == 1 {
		return outOf(n, all, noun) + " needs attention"
	}
	return outOf(n, all, noun) + " need attention"
}
