package bench

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/bench"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

// resultFlags say how results are judged, shown and kept.
type resultFlags struct {
	baseline, output, json, html string
}

func (r *resultFlags) add(cmd *cobra.Command, config *bench.Config) {
	flags := cmd.Flags()
	addMaxFlag(cmd, &config.Max)
	flags.StringVar(&r.baseline, "baseline", "", "earlier results in `FILE`, for a limit that is a ratio such as 1.2x")
	cmdutil.AddOutputFlag(cmd, &r.output, "table", "json")
	flags.StringVar(&r.json, "json", "", "write the results as JSON to `FILE` (with neither file named, both go to a new temporary folder)")
	flags.StringVar(&r.html, "html", "", "write a report with plots to `FILE`")
}

func addMaxFlag(cmd *cobra.Command, limits *[]string) {
	cmd.Flags().StringArrayVar(limits, "max", nil, "fail if a figure is above its limit, as `PHASE.FIGURE=LIMIT`; repeatable")
}

// complete checks the flags, and fills in their part of a Config.
func (r *resultFlags) complete(cmd *cobra.Command, config *bench.Config) (err error) {
	if r.json != "" && r.json == r.html {
		return cmdutil.Usagef("--json and --html name the same file")
	} else if err := cmdutil.NotEmpty(cmd, "baseline"); err != nil {
		return err
	}
	for _, path := range []string{r.json, r.html} {
		if err := checkWritable(path); err != nil {
			return fmt.Errorf("cannot write the report: %w", err)
		}
	}
	config.Command, config.Progress = append([]string{"ambit"}, os.Args[1:]...), cmd.ErrOrStderr()
	if r.baseline != "" {
		config.Baseline, err = bench.OpenReport(r.baseline)
	}
	return err
}

// finish shows and keeps a report, and returns its failures.
func (r *resultFlags) finish(cmd *cobra.Command, report *bench.Report) error {
	write := report.WriteTable
	if r.output == "json" {
		write = report.WriteJSON
	}
	return withFailures(errors.Join(r.save(cmd, report), write(cmd.OutOrStdout())), report.Failures())
}

func withFailures(err error, failures []string) error {
	for _, failure := range failures {
		err = errors.Join(err, errors.New(failure))
	}
	return err
}

// asUsage takes a ConfigError for a wrong call.
func asUsage(err error) error {
	if _, wrong := errors.AsType[bench.ConfigError](err); wrong {
		return cmdutil.Usagef("%w", err)
	}
	return err
}

// checkWritable finds out before a long run whether its results can be kept, and changes nothing.
func checkWritable(path string) error {
	if path == "" {
		return nil
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err == nil {
		defer os.Remove(path)
	} else if errors.Is(err, os.ErrExist) {
		f, err = os.OpenFile(path, os.O_WRONLY, 0)
	}
	if err != nil {
		return err
	}
	return f.Close()
}

// save writes the files that were asked for or, if none was, both in a new folder.
func (r *resultFlags) save(cmd *cobra.Command, report *bench.Report) error {
	if cmp.Or(r.json, r.html) == "" {
		dir, err := os.MkdirTemp("", "ambit-report-")
		if err != nil {
			return err
		}
		r.json, r.html = filepath.Join(dir, "report.json"), filepath.Join(dir, "report.html")
	}
	var written []string
	save := func(path string, write func(io.Writer) error) error {
		var content bytes.Buffer
		if path == "" {
			return nil
		} else if err := write(&content); err != nil {
			return err
		} else if err := os.WriteFile(path, content.Bytes(), 0o644); err != nil {
			return err
		}
		written = append(written, path)
		return nil
	}
	err := errors.Join(save(r.json, report.WriteJSON), save(r.html, report.WriteHTML))
	if len(written) > 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), "wrote", sanitize.Printable(strings.Join(written, " and ")))
	}
	return err
}
