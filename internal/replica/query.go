package replica

import "github.com/ambit-mesh/ambit/watcher/fact"

// Pod returns the unfinished pod that a reference means, or nil.
func (p *Pipeline) Pod(ref fact.PodRef) *fact.Pod {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.gen.Pod(ref)
}

// NodeRuns reports whether a node has an unfinished pod with this service account.
func (p *Pipeline) NodeRuns(node, namespace, account string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.gen.NodeRuns(node, namespace, account)
}

// TrustDomain returns the mesh's trust domain, or "" before the first state.
func (p *Pipeline) TrustDomain() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Cache.Stats().Revision == 0 {
		return ""
	}
	return p.gen.TrustDomain()
}
