package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFile is several times what 100 runs of four servers take.
const maxFile = 256 << 20

// Open reads results that WriteJSON wrote, in this release or an earlier one.
func Open(path string) (*Report, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot open the results: %w", err)
	}
	defer file.Close()
	r, err := read(file)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return r, nil
}

func read(file io.Reader) (*Report, error) {
	// PowerShell writes a redirected output as UTF-16.
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFile+1))
	if err != nil {
		return nil, err
	} else if len(text) > maxFile {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB", maxFile>>20)
	}
	const notResults = "it is not the JSON of 'ambit bench run' or 'ambit bench fleet'"
	r := new(Report)
	switch err := json.Unmarshal(text, r); {
	case r.Version > Version:
		return nil, fmt.Errorf("it has format version %d, and this ambit reads up to version %d; use a newer ambit", r.Version, Version)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", notResults, err)
	case r.Version < 1 || len(r.Servers) == 0:
		return nil, errors.New(notResults)
	}
	return r, nil
}

// PhaseNames returns the phases that some server finished.
func (r *Report) PhaseNames() (names []string) {
	for _, s := range r.Servers {
		for _, p := range s.Phases[min(len(names), len(s.Phases)):] {
			names = append(names, p.Name)
		}
	}
	return names
}

// findServer returns nil if none has the name.
func findServer(servers []Server, name string) *Server {
	for i := range servers {
		if servers[i].Name == name {
			return &servers[i]
		}
	}
	return nil
}

// values returns a server's figure in each run that measured it.
func (r *Report) values(name, phase, metric string) (values []float64) {
	runs := r.Runs
	if len(runs) == 0 {
		runs = []Run{{Servers: r.Servers}}
	}
	for _, run := range runs {
		if s := findServer(run.Servers, name); s != nil {
			if value := s.figure(phase, metric); value != nil {
				values = append(values, *value)
			}
		}
	}
	return values
}
