package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/findings"
	"github.com/ambit-mesh/ambit/internal/analysis/preview"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A cluster is what has been read of one.
type cluster struct {
	watcher *watcher.Watcher
	facts   []fact.Change
	// objects has what facts do not keep.
	objects *watcher.Manifests
	notes   []string
}

func (s *sourceFlags) readCluster(ctx context.Context) (*cluster, error) {
	config, err := s.Config()
	if errors.Is(err, cmdutil.ErrNoCluster) && !s.live {
		return nil, fmt.Errorf("%w, or give --manifests PATH", err)
	} else if err != nil {
		return nil, err
	}
	c := &cluster{}
	if c.watcher, err = watcher.NewKubernetes(config, s.watch); err != nil {
		return nil, err
	}
	if s.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.timeout)
		defer cancel()
	}
	if c.facts, err = firstBatch(ctx, c.watcher); err != nil {
		return nil, err
	}
	if s.remotes.On && !s.live {
		if err := s.compareRemotes(ctx, c, config); err != nil {
			return nil, err
		}
	}
	files, refused, err := listObjects(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("could not read the cluster: %w", err)
	} else if len(refused) > 0 {
		c.notes = append(c.notes, "You may not list "+strings.Join(refused, ", ")+", so workloads are known only by their running pods.")
	}
	c.objects = watcher.ReadListed(files, s.Reader)
	return c, nil
}

// judge returns the findings of the cluster's facts, with the files that have been laid over it.
func (c *cluster) judge(ctx context.Context, facts []fact.Change, files *watcher.Manifests, opts findings.Options) ([]findings.Finding, *declared.Mesh, error) {
	all, inFiles := *files, map[string]bool{}
	for _, d := range files.Documents {
		inFiles[d.Key.String()] = true
	}
	all.Documents, facts = slices.Clip(all.Documents), slices.Clip(facts)
	for _, d := range c.objects.Documents {
		if !inFiles[d.Key.String()] {
			all.Documents = append(all.Documents, d)
		}
	}
	for _, report := range c.objects.Reports {
		if !inFiles[report.Fact.(*fact.Report).Findings[0].Object] {
			facts = append(facts, fact.Change{Key: report.Key, Fact: report.Fact})
		}
	}
	mesh := declared.Over(facts, &all, c.watcher.Reader(), opts.Pushgen)
	found, err := findings.Of(ctx, mesh, opts)
	return found, mesh, err
}

func (s *sourceFlags) judgeCluster(cmd *cobra.Command, opts findings.Options) (*result, error) {
	c, err := s.readCluster(cmd.Context())
	if err == nil && !cmd.Flag("multicluster").Changed && s.serverReadsRemotes(cmd.Context(), c) {
		c, err = s.readWithRemotes(cmd)
		opts.Pushgen.Multicluster, opts.Pushgen.ClusterID = true, s.Pushgen.ClusterID
	}
	if err != nil {
		return nil, err
	}
	r := &result{objects: int(c.watcher.Status().Events), notes: c.notes}
	r.findings, _, err = c.judge(cmd.Context(), c.facts, &watcher.Manifests{}, opts)
	if namespace := s.manifests.Namespace; namespace != "" {
		r.findings = slices.DeleteFunc(r.findings, func(f findings.Finding) bool { return f.Namespace() != namespace })
	}
	return r, err
}

// judgeOverCluster keeps the findings that are in the files, or that the cluster does not have without them.
func (s *sourceFlags) judgeOverCluster(cmd *cobra.Command, m *watcher.Manifests, opts findings.Options, r *result) error {
	c, err := s.readCluster(cmd.Context())
	if err != nil {
		return err
	}
	draft := c.watcher.Draft()
	before, _, err := c.judge(cmd.Context(), draft.Facts(), &watcher.Manifests{}, opts)
	if err != nil {
		return err
	}
	preview.Apply(draft, m)
	after, mesh, err := c.judge(cmd.Context(), draft.Facts(), m, opts)
	if err != nil {
		return err
	}
	had := map[[3]string]bool{}
	for _, f := range before {
		had[f.Identity()] = true
	}
	r.findings = slices.DeleteFunc(after, func(f findings.Finding) bool { return f.File == "" && had[f.Identity()] })
	r.notes = slices.Concat(c.notes, mesh.Assumed)
	return nil
}

// firstBatch returns the whole state of a source.
func firstBatch(ctx context.Context, w *watcher.Watcher) ([]fact.Change, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go stopIfRefused(ctx, w, stop)
	var first *watcher.Batch
	err := w.Run(ctx, func(b watcher.Batch) {
		first = cmp.Or(first, &b)
		stop()
	})
	if first == nil {
		status := w.Status()
		return nil, fmt.Errorf("could not read the cluster: %w", cmp.Or(err, status.Unready, status.Degraded, ctx.Err()))
	}
	return first.Changes, nil
}

// stopIfRefused gives up on a cluster that refuses ambit or cannot be reached, where a
// server would keep trying. It waits two seconds first, so that every forbidden kind is named.
func stopIfRefused(ctx context.Context, w *watcher.Watcher, stop func()) {
	for refused := 0; refused < 4; {
		if !pause.For(ctx, 500*time.Millisecond) {
			return
		}
		if w.Status().Cause != "" {
			refused++
		} else {
			refused = 0
		}
	}
	stop()
}
