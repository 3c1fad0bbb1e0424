package replica

import "sync/atomic"

// peers is what a replica knows of the others that share its nodes.
type peers struct {
	// balancing counts those whose Leases are live.
	balancing atomic.Uint32
	local     atomic.Pointer[[]string]
}

// SetLocalPeers gives the xDS addresses of other replicas in this process. A command that
// finds this one asks those too.
func (r *Replica) SetLocalPeers(addresses ...string) { r.peers.local.Store(&addresses) }

func (p *peers) describe() (count uint32, local []string) {
	if addresses := p.local.Load(); addresses != nil {
		local = *addresses
	}
	return max(p.balancing.Load(), uint32(len(local))), local
}
