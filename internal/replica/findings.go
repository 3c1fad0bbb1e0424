package replica

import (
	"fmt"
	"os"
	"slices"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Codes of the findings about a replica itself.
const (
	CodeReplicaUnready     = "replica-unready"
	CodeReplicaUnconfirmed = "replica-unconfirmed"
)

// Findings returns the current findings, those about the replica itself first.
func (r *Replica) Findings() []fact.Finding {
	return slices.Concat(r.ownFindings(), r.releaseFindings(), r.Pipeline.Findings())
}

func (r *Replica) ownFindings() (findings []fact.Finding) {
	report := func(code, effect, fix string) {
		host, _ := os.Hostname() // only for people to read
		findings = append(findings, fact.Finding{Code: code, Object: "Replica " + host, Effect: effect, Fix: fix, Closed: true})
	}
	if err := r.ready(); err != nil {
		streams := "keeps those that it has"
		if r.balance.Group != "" {
			streams = "hands those that it has to another replica, if one is well"
		}
		report(CodeReplicaUnready, fmt.Sprintf("It is not ready, so it takes no new stream and %s: %v", streams, err),
			"Remove the cause. The replica recovers by itself.")
	} else if err := r.Watcher.Unconfirmed(); err != nil {
		report(CodeReplicaUnconfirmed, fmt.Sprintf("It cannot confirm that it is current, so it refuses proxies and agents that come with a state, and they keep that: %v", err),
			"Check the API server, and this replica's connection to it. The replica recovers by itself.")
	}
	return findings
}
