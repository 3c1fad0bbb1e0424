package replica

import (
	"cmp"
	"os"
	"sync/atomic"

	"github.com/ambit-mesh/ambit/internal/replica/dashboard"
)

// peers is what a replica knows of the others that share its nodes.
type peers struct {
	// balancing counts those whose Leases are live.
	balancing atomic.Uint32
	local     []*Replica
}

// SetLocalPeers gives the other replicas of this process, before Run. Its page then shows them, and
// a command that finds this one asks them too.
func (r *Replica) SetLocalPeers(others ...*Replica) { r.peers.local = others }

func (p *peers) describe() (count uint32, local []string) {
	for _, r := range p.local {
		local = append(local, r.XDSAddr())
	}
	return max(p.balancing.Load(), uint32(len(local))), local
}

// inProcess returns the replicas that this one's page can ask, named as the commands would name them.
func (r *Replica) inProcess() []dashboard.Replica {
	if len(r.peers.local) == 0 {
		host, _ := os.Hostname() // in a cluster it is the pod's name
		return []dashboard.Replica{dashboard.Local(cmp.Or(host, r.XDSAddr()), r.Admin)}
	}
	all := []dashboard.Replica{dashboard.Local(r.XDSAddr(), r.Admin)}
	for _, other := range r.peers.local {
		all = append(all, dashboard.Local(other.XDSAddr(), other.Admin))
	}
	return all
}
