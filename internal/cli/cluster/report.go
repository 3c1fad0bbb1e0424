package cluster

import (
	"slices"

	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

// A report is the command's result.
type report struct {
	Links []linkResult `json:"links"`
	Notes []string     `json:"notes,omitempty"`
}

// A linkResult says whether the server of a context reads a remote cluster.
type linkResult struct {
	Context string `json:"context"`
	Remote  string `json:"remote"`
	Secret  string `json:"secret"`
	State   state  `json:"state"`
	Detail  string `json:"detail"`
	// Leave is the command that deletes what the context's cluster holds for the remote.
	Leave string `json:"leave"`
}

type state string

const (
	stateSynced state = "synced"
	stateFailed state = "failed"
	// stateUnchecked is for a cluster that has no server to ask.
	stateUnchecked state = "unchecked"
)

func (r *report) complete() bool {
	return !slices.ContainsFunc(r.Links, func(l linkResult) bool { return l.State == stateFailed })
}

func (r *report) text(p *cmdutil.Page) {
	rows := [][]string{{"CONTEXT", "READS", "SECRET", "STATE", "DETAIL"}}
	for _, l := range r.Links {
		rows = append(rows, []string{l.Context, l.Remote, l.Secret, string(l.State), l.Detail})
	}
	if p.Table("", rows); len(r.Notes) > 0 {
		p.Gap()
	}
	for _, note := range r.Notes {
		p.Line("%s", note)
	}
	if !r.complete() {
		p.Gap()
		p.Line("Correct the causes above, and run this again. If a server cannot reach an API server, give --api-server.")
	}
	p.Gap()
	p.Line("To part two clusters, run the line of each that names the other:")
	for _, l := range r.Links {
		p.Line("  %s", l.Leave)
	}
}
