package bench

import "github.com/ambit-mesh/ambit/bench/internal/report"

// OpenReport reads the JSON of a Report.
func OpenReport(path string) (*Report, error) { return report.Open(path) }

// Compare reads two files of results, sets them side by side, and applies thresholds to the second.
func Compare(oldPath, newPath string, thresholds []string) (*report.Diff, error) {
	old, err := report.Open(oldPath)
	if err != nil {
		return nil, err
	}
	now, err := report.Open(newPath)
	if err != nil {
		return nil, err
	}
	b := Bench{config: Config{Max: thresholds}}
	if err := b.parseChecks(now.PhaseNames()); err != nil {
		return nil, err
	}
	return report.Compare(old, now, b.checks)
}
