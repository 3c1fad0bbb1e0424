// Package report holds the results of a run, and writes them as a table, as
// JSON and as an HTML page.
package report

import (
	"encoding/json"
	"io"
	"time"
)

// Version is that of the JSON format. Fields may be added within a version.
const Version = 1

// A Report is one run, or the medians of several. docs/bench.md describes its JSON.
type Report struct {
	Version    int       `json:"version"`
	Started    time.Time `json:"started"`
	Ambit      string    `json:"ambit"`
	Command    []string  `json:"command"`
	Hardware   Hardware  `json:"hardware"`
	Workload   Workload  `json:"workload"`
	Notes      []string  `json:"notes,omitempty"`
	Servers    []Server  `json:"servers"`
	Comparison []Row     `json:"comparison,omitempty"`
	Thresholds []Check   `json:"thresholds,omitempty"`
	// Runs is empty after a single run.
	Runs []Run `json:"runs,omitempty"`
}

// Hardware describes the machine.
type Hardware struct {
	CPU       string `json:"cpu"`
	Cores     int    `json:"cores"`
	MemoryMiB int64  `json:"memoryMiB"`
	Platform  string `json:"platform"`
}

// Deployed is the name of the workload of a server that the bench did not start.
const Deployed = "deployed"

// A Workload says what was played, and to whom.
type Workload struct {
	Name      string  `json:"name"`
	Pods      int     `json:"pods"`
	Nodes     int     `json:"nodes"`
	Proxies   int     `json:"proxies"`
	OnDemand  int     `json:"onDemand"`
	Agents    int     `json:"agents"`
	SlowShare float64 `json:"slowShare"`
	APIServer bool    `json:"apiServer"`
	TLS       bool    `json:"tls,omitempty"`
	// Remotes is the number of other clusters, each of as many Pods. Each has its own network, unless OneNetwork.
	Remotes    int  `json:"remotes,omitempty"`
	OneNetwork bool `json:"oneNetwork,omitempty"`
	// Reference says that this is the full reference workload, for which the targets are set.
	Reference bool `json:"reference"`
}

// A Server is the results of one server. After a Failure it lacks the later phases.
type Server struct {
	Name    string   `json:"name"`
	Failure string   `json:"failure,omitempty"`
	Phases  []Phase  `json:"phases"`
	Samples []Sample `json:"samples,omitempty"`
}

// A Sample is the server's usage at one time since its launch.
type Sample struct {
	Seconds     float64 `json:"seconds"`
	CPUSeconds  float64 `json:"cpuSeconds"`
	ResidentMiB float64 `json:"residentMiB"`
}

// A Phase is what one server did in one phase.
type Phase struct {
	Name         string  `json:"name"`
	BeganSeconds float64 `json:"beganSeconds"`
	Seconds      float64 `json:"seconds"`
	Events       int     `json:"events"`
	CPUSeconds   float64 `json:"cpuSeconds"`
	ResidentMiB  float64 `json:"residentMiB"`
	PeakMiB      float64 `json:"peakMiB"`
	Bytes        int64   `json:"bytes"`
	Pushes       int64   `json:"pushes"`
	Retries      int64   `json:"retries"`
	RetryCause   string  `json:"retryCause,omitempty"`
	Transient    int     `json:"transient"`
	// PerRemoteMiB is what ResidentMiB has grown by since before the remotes joined, for each.
	PerRemoteMiB float64 `json:"perRemoteMiB,omitempty"`
	// Unmetered says that the server's CPU and memory are not known.
	Unmetered bool `json:"unmetered,omitempty"`
	// Certificates is how many were issued in Seconds, for CPUSeconds.
	Certificates int `json:"certificates,omitempty"`

	// Home is the part of Latency that is about a proxy's own node, and Lateness is how late events were played.
	Latency  *Latency `json:"latency,omitempty"`
	Home     *Latency `json:"home,omitempty"`
	Agents   *Latency `json:"agents,omitempty"`
	Lateness *Latency `json:"lateness,omitempty"`

	FleetCPUSeconds float64  `json:"fleetCpuSeconds"`
	OtherCPUSeconds float64  `json:"otherCpuSeconds"`
	Bottlenecks     []string `json:"bottlenecks,omitempty"`
}

// What may have held a phase back, besides the server.
const (
	Generator = "generator"
	Fleet     = "fleet"
	Machine   = "machine"
)

// FindBottlenecks fills in Bottlenecks from the other figures.
func (p *Phase) FindBottlenecks(cores int) {
	// Lateness matters when it is a good part of the latency that includes it.
	if late := p.Lateness; late != nil && late.P99 > 10 && (p.Latency == nil && late.P99 > 100 || p.Latency != nil && late.P99 > p.Latency.P99/4) {
		p.Bottlenecks = append(p.Bottlenecks, Generator)
	}
	capacity := p.Seconds * float64(cores)
	if p.Seconds < 0.5 || p.CPUSeconds+p.FleetCPUSeconds+p.OtherCPUSeconds < 0.75*capacity {
		return
	}
	if p.FleetCPUSeconds > max(p.CPUSeconds, capacity/4) {
		p.Bottlenecks = append(p.Bottlenecks, Fleet)
	}
	if p.OtherCPUSeconds > capacity/4 {
		p.Bottlenecks = append(p.Bottlenecks, Machine)
	}
}

// WriteJSON writes the report as one JSON object.
func (r *Report) WriteJSON(w io.Writer) error { return writeJSON(w, r) }

func writeJSON[T Report | Diff](w io.Writer, value *T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
