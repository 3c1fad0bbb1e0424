package check

import (
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/findings"
	"github.com/ambit-mesh/ambit/internal/base/version"
)

// These are the parts of SARIF 2.1.0 that are written.
type (
	sarifLog struct {
		Schema  string      `json:"$schema"`
		Version string      `json:"version"`
		Runs    [1]sarifRun `json:"runs"`
	}
	sarifRun struct {
		Tool struct {
			Driver struct {
				Name    string      `json:"name"`
				Version string      `json:"version"`
				Rules   []sarifRule `json:"rules"`
			} `json:"driver"`
		} `json:"tool"`
		Invocations [1]struct {
			Successful bool `json:"executionSuccessful"`
		} `json:"invocations"`
		Results []sarifResult `json:"results"`
	}
	sarifRule struct {
		ID string `json:"id"`
	}
	sarifResult struct {
		Rule    string `json:"ruleId"`
		Level   string `json:"level"`
		Message struct {
			Text string `json:"text"`
		} `json:"message"`
		Locations [1]struct {
			Physical struct {
				Artifact struct {
					URI string `json:"uri"`
				} `json:"artifactLocation"`
				Region struct {
					Line int `json:"startLine"`
				} `json:"region"`
			} `json:"physicalLocation"`
		} `json:"locations"`
		Fingerprints map[string]string  `json:"partialFingerprints"`
		Suppressions []sarifSuppression `json:"suppressions,omitempty"`
	}
	sarifSuppression struct {
		Kind string `json:"kind"`
	}
)

func newSARIF(list []findings.Finding) *sarifLog {
	log := &sarifLog{Schema: "https://json.schemastore.org/sarif-2.1.0.json", Version: "2.1.0"}
	run := &log.Runs[0]
	driver := &run.Tool.Driver
	driver.Name, driver.Version, driver.Rules = "ambit", version.String(), []sarifRule{}
	run.Invocations[0].Successful = !slices.ContainsFunc(list, func(f findings.Finding) bool { return f.Unreadable && f.Severity == findings.Error })
	run.Results = make([]sarifResult, len(list))
	for i, f := range list {
		if !slices.Contains(driver.Rules, sarifRule{f.Code}) {
			driver.Rules = append(driver.Rules, sarifRule{f.Code})
		}
		r := &run.Results[i]
		r.Rule, r.Level, r.Message.Text, r.Fingerprints = f.Code, f.Severity.String(), message(f), map[string]string{"ambit/v1": fingerprint(f)}
		if f.Severity == findings.Info {
			r.Level = "note"
		}
		if f.Accepted {
			r.Suppressions = []sarifSuppression{{"external"}}
		}
		uri := url.URL{Path: pathOrSource(f)}
		if filepath.IsAbs(filepath.FromSlash(uri.Path)) {
			uri.Scheme, uri.Path = "file", "/"+strings.TrimPrefix(uri.Path, "/")
		}
		r.Locations[0].Physical.Artifact.URI, r.Locations[0].Physical.Region.Line = uri.String(), max(f.Line, 1)
	}
	return log
}
