package replica

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/ambit-mesh/ambit/internal/analysis/clusters"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Codes of the findings about a replica itself.
const (
	CodeReplicaUnready     = "replica-unready"
	CodeReplicaUnconfirmed = "replica-unconfirmed"
)

// Findings returns the current findings, those about the replica itself first.
func (r *Replica) Findings() []fact.Finding {
	own := slices.Concat(r.ownFindings(), clusters.Findings(r.Watcher.Remotes()), r.Controllers.Findings(), r.releaseFindings())
	r.mu.Lock()
	defer r.mu.Unlock()
	return append(own, r.gen.FindingsInEffect()...)
}

func (r *Replica) ownFindings() (findings []fact.Finding) {
	report := func(code, effect, fix string) {
		host, _ := os.Hostname() // only for people to read
		findings = append(findings, fact.Finding{Code: code, Object: "Replica " + host, Effect: effect, Fix: fix, Closed: true})
	}
	if err := r.ready(); err != nil {
		streams := "keeps those that it has"
		if r.balance.Group != "" {
			streams = "hands those that it has to another replica, if one is healthy"
		}
		report(CodeReplicaUnready, fmt.Sprintf("It is not ready, so it takes no new stream and %s: %v", streams, err),
			"Remove the cause. The replica recovers by itself.")
	} else if err := r.Watcher.Unconfirmed(); err != nil {
		report(CodeReplicaUnconfirmed, fmt.Sprintf("It cannot confirm that it is current, so it refuses proxies and agents that come with a state, and they keep that: %v", err),
			"Check the API server, and this replica's connection to it. The replica recovers by itself.")
	}
	return findings
}

// releaseFindings returns what the oldest connected proxy is not given or does not enforce.
func (r *Replica) releaseFindings() []fact.Finding {
	oldest := r.Server.OldestRelease()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.gen.FindingsFor(oldest)
}

// logOtherFindings logs those that no batch raises, each when it appears, until ctx ends.
func (r *Replica) logOtherFindings(ctx context.Context) {
	var logged map[fact.Finding]bool
	for pause.For(ctx, time.Second) {
		current := map[fact.Finding]bool{}
		for _, f := range slices.Concat(r.releaseFindings(), r.Controllers.Findings()) {
			if current[f] = true; !logged[f] {
				r.logFinding(f)
			}
		}
		logged = current
	}
}

func (r *Replica) logFinding(f fact.Finding) {
	r.log.Warn("finding", "code", f.Code, "object", f.Object, "effect", f.Effect, "fix", f.Fix)
}
