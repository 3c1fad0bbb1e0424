package check

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/findings"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/watcher"
)

func write(w io.Writer, format string, list []findings.Finding) error {
	switch format {
	case "sarif":
		return cmdutil.WriteDocument(w, "json", newSARIF(list), false)
	case "gitlab":
		return cmdutil.WriteDocument(w, "json", codeQuality(list), false)
	case "github":
		_, err := io.WriteString(w, workflowCommands(list))
		return err
	default:
		return cmdutil.Print(w, format, list, func(p *cmdutil.Page) { printText(p, list) })
	}
}

// printText leaves unread input to standard error.
func printText(p *cmdutil.Page, list []findings.Finding) {
	for _, f := range list {
		if f.Unreadable {
			continue
		}
		head := f.Severity.String()
		if f.Accepted {
			head = "accepted"
		}
		if f.File != "" {
			head = fmt.Sprintf("%s:%d: %s", f.File, f.Line, head)
		}
		p.Line("%s: %s (%s)", head, f.Object, f.Code)
		p.Line("  %s", f.Effect)
		if f.Count > len(f.Workloads) {
			f.Workloads = append(slices.Clip(f.Workloads), fmt.Sprintf("and %d more", f.Count-len(f.Workloads)))
		}
		if f.Count > 0 {
			p.Line("  Workloads (%d): %s", f.Count, strings.Join(f.Workloads, ", "))
		}
		p.Line("  Fix: %s", f.Fix)
		p.Gap()
	}
}

func message(f findings.Finding) string {
	return sanitize.Printable(fmt.Sprintf("%s: %s Fix: %s", f.Object, f.Effect, f.Fix))
}

// repositoryPath names a finding's file as a forge does: from the working folder, with slashes. It is "" if there is no such file.
func repositoryPath(f findings.Finding) string {
	name := f.File
	if name == watcher.StandardInput {
		return ""
	}
	if folder, err := os.Getwd(); err == nil && filepath.IsAbs(name) {
		if below, err := filepath.Rel(folder, name); err == nil && filepath.IsLocal(below) {
			name = below
		}
	}
	return filepath.ToSlash(name)
}

// fingerprint lets a forge follow a finding while its line moves.
func fingerprint(f findings.Finding) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q %q", repositoryPath(f), f.Identity())))
}

var (
	escapeData     = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	escapeProperty = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C")
)

// workflowCommands makes GitHub Actions annotate a pull request.
func workflowCommands(list []findings.Finding) string {
	var b strings.Builder
	for _, f := range list {
		kind := f.Severity.String()
		if f.Severity == findings.Info || f.Accepted {
			kind = "notice"
		}
		fmt.Fprintf(&b, "::%s ", kind)
		if path := repositoryPath(f); path != "" {
			fmt.Fprintf(&b, "file=%s,line=%d,", escapeProperty.Replace(path), max(f.Line, 1))
		}
		fmt.Fprintf(&b, "title=%s::%s\n", escapeProperty.Replace(f.Code), escapeData.Replace(message(f)))
	}
	return b.String()
}

// A qualityIssue is an item of GitLab's Code Quality report.
type qualityIssue struct {
	Description string `json:"description"`
	CheckName   string `json:"check_name"`
	Fingerprint string `json:"fingerprint"`
	Severity    string `json:"severity"`
	Location    struct {
		Path  string `json:"path"`
		Lines struct {
			Begin int `json:"begin"`
		} `json:"lines"`
	} `json:"location"`
}

func codeQuality(list []findings.Finding) []qualityIssue {
	severities := map[findings.Severity]string{findings.Info: "info", findings.Warning: "minor", findings.Error: "major"}
	issues := make([]qualityIssue, len(list))
	for i, f := range list {
		issues[i] = qualityIssue{Description: message(f), CheckName: f.Code, Fingerprint: fingerprint(f), Severity: severities[f.Severity]}
		issues[i].Location.Path, issues[i].Location.Lines.Begin = pathOrSource(f), max(f.Line, 1)
	}
	return issues
}

// pathOrSource is for the formats in which a forge refuses a finding with no file.
func pathOrSource(f findings.Finding) string {
	switch f.File {
	case "":
		return "cluster"
	case watcher.StandardInput:
		return "stdin"
	default:
		return repositoryPath(f)
	}
}
