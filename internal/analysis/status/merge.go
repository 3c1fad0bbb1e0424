package status

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// An Answer is what one replica said. Merging may change it.
type Answer[T any] struct {
	Replica string
	Value   T
}

func fromReplica(name string, clients []*ambitv1.Client) []*ambitv1.Client {
	for _, c := range clients {
		c.Replica = name
	}
	return clients
}

// MergeStatus joins the clients of all replicas.
func MergeStatus(answers []Answer[*ambitv1.StatusResponse]) *ambitv1.StatusResponse {
	out, nodes := &ambitv1.StatusResponse{}, map[string]*ambitv1.Node{}
	for _, a := range answers {
		for _, r := range a.Value.GetReplicas() {
			r.Name, out.Replicas = a.Replica, append(out.Replicas, r)
		}
		out.Clients = append(out.Clients, fromReplica(a.Replica, a.Value.GetClients())...)
		for _, n := range a.Value.GetNodes() {
			if old := nodes[n.GetName()]; old != nil {
				n.Pods, n.AmbientPods = max(n.GetPods(), old.GetPods()), max(n.GetAmbientPods(), old.GetAmbientPods())
				n.Proxies, n.Agents = n.GetProxies()+old.GetProxies(), n.GetAgents()+old.GetAgents()
			}
			nodes[n.GetName()] = n
		}
	}
	slices.SortFunc(out.Clients, CompareClients)
	out.Nodes = slices.SortedFunc(maps.Values(nodes), CompareNodes)
	return out
}

// Unasked returns how many more replicas there are than were asked, by the word of those that answered.
func Unasked(s *ambitv1.StatusResponse, asked int) (n int) {
	for _, r := range s.GetReplicas() {
		n = max(n, int(r.GetPeers())+1-asked)
	}
	return n
}

// MergeAgents adds what agents say of their nodes, with only the pods that are pending or broken.
// A node that no replica lists is added, unless only the listed ones were asked about.
func MergeAgents(s *ambitv1.StatusResponse, agents []*ambitv1.ObservedPods, onlyListed bool) {
	nodes := map[string]*ambitv1.Node{}
	for _, n := range s.GetNodes() {
		nodes[n.GetName()] = n
	}
	for _, observed := range agents {
		observed = proto.CloneOf(observed)
		observed.Pods = slices.DeleteFunc(observed.Pods, func(p *ambitv1.ObservedPod) bool {
			return p.GetState() != ambitv1.ObservedPod_PENDING && p.GetState() != ambitv1.ObservedPod_BROKEN
		})
		if n := nodes[observed.GetNode()]; n != nil {
			n.Observed = observed
		} else if !onlyListed {
			s.Nodes = append(s.Nodes, &ambitv1.Node{Name: observed.GetNode(), Observed: observed})
		}
	}
}

// MergeExplanations takes the answer of the replica that serves the pod's node, or
// else of the first. There must be an answer.
func MergeExplanations(answers []Answer[*ambitv1.ExplainPodResponse]) *ambitv1.ExplainPodResponse {
	out := answers[0].Value
	var clients []*ambitv1.Client
	for _, a := range answers {
		if len(ProxiesOf(a.Value.GetClients())) > 0 {
			out = a.Value
		}
		clients = append(clients, fromReplica(a.Replica, a.Value.GetClients())...)
	}
	// Replicas can disagree on the node, while a pod is being replaced under its name.
	node := out.GetEnrollment().GetNode()
	out.Clients = slices.DeleteFunc(clients, func(c *ambitv1.Client) bool { return c.GetNode() != node })
	if slices.SortFunc(out.Clients, CompareClients); node != "" {
		out.Delivery, _ = NodeDelivery(ProxiesOf(out.Clients))
	}
	return out
}

// MergeWaits judges each affected node by the latest report of each replica. It is
// not done while a replica is catching up, since a node could move to that one.
func MergeWaits(answers []Answer[*ambitv1.WaitResponse]) *ambitv1.WaitResult {
	out := &ambitv1.WaitResult{}
	// These have the affected nodes, and whether each must have a proxy.
	known, guessed := map[string]bool{}, map[string]bool{}
	byNode := map[string][]*ambitv1.Client{}
	present, remembered := false, false
	for _, a := range answers {
		switch phase := a.Value.GetPhase(); phase {
		case ambitv1.WaitResponse_PHASE_PRESENT, ambitv1.WaitResponse_PHASE_DELETED:
			present, remembered = present || phase == ambitv1.WaitResponse_PHASE_PRESENT, true
			addAffected(known, a.Value)
			out.Coverage = cmp.Or(out.GetCoverage(), a.Value.GetCoverage())
		case ambitv1.WaitResponse_PHASE_UNKNOWN:
			addAffected(guessed, a.Value)
		default:
			out.Unreachable = append(out.Unreachable, &ambitv1.Unreachable{Kind: "replica", Name: a.Replica, Error: a.Value.GetDetail()})
		}
		for _, c := range fromReplica(a.Replica, a.Value.GetClients()) {
			byNode[c.GetNode()] = append(byNode[c.GetNode()], c)
		}
	}
	if !remembered {
		known = guessed
	}
	for _, node := range slices.Sorted(maps.Keys(known)) {
		slices.SortFunc(byNode[node], CompareClients)
		delivery, client := NodeDelivery(byNode[node])
		if delivery == ambitv1.Delivery_DELIVERY_DISCONNECTED && !known[node] {
			continue
		}
		if out.AffectedNodes++; delivery != ambitv1.Delivery_DELIVERY_ACKNOWLEDGED {
			out.Pending = append(out.Pending, &ambitv1.PendingNode{Node: node, Delivery: delivery, Client: client})
		}
	}
	out.Deleted = !present && len(answers) > len(out.GetUnreachable())
	out.Done = len(answers) > 0 && len(out.GetPending()) == 0 && len(out.GetUnreachable()) == 0
	return out
}

func addAffected(nodes map[string]bool, r *ambitv1.WaitResponse) {
	for _, node := range r.GetNodes() {
		_, unmeshed := slices.BinarySearch(r.GetUnmeshedNodes(), node)
		nodes[node] = nodes[node] || !unmeshed
	}
}
