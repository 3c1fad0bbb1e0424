package check

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/multicluster"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// prepareRemotes completes the options of a check of several clusters. The local one has the ID and
// the revision of its server, unless flags give them: under another ID, it would read the wrong Secrets.
func (s *sourceFlags) prepareRemotes(cmd *cobra.Command) error {
	// A remote cluster that hangs must leave time for the rest.
	if s.watch.RemoteTimeout = multicluster.ReadTimeout; s.timeout > 0 {
		s.watch.RemoteTimeout = min(s.watch.RemoteTimeout, s.timeout/3)
	}
	s.watch.RemoteConfigs = map[string]*rest.Config{}
	for id, name := range s.remoteContexts {
		config, err := cmdutil.KubeContext(cmd.Flag("kubeconfig").Value.String(), name)
		if err != nil {
			return fmt.Errorf("--remote-context %s: %w", id, err)
		}
		s.watch.RemoteConfigs[id] = config
	}
	config, err := s.Config()
	if err != nil {
		return nil // reading the cluster reports it
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), s.watch.RemoteTimeout)
	defer cancel()
	if server, _ := multicluster.FindServer(ctx, config, s.Reader); server != nil { // and this error too
		if !cmd.Flag("cluster-id").Changed {
			s.Pushgen.ClusterID = multicluster.IDOf(server)
		}
		if !cmd.Flag("revision").Changed {
			s.Reader.Revision = multicluster.FlagOf(server, "revision")
		}
		s.watch.ClusterID, s.watch.Reader = s.Pushgen.ClusterID, s.Reader
	}
	return nil
}

// serverReadsRemotes reports whether a cluster that was read alone has remote Secrets, and a server that reads them.
func (s *sourceFlags) serverReadsRemotes(ctx context.Context, c *cluster) bool {
	config, err := s.Config()
	if err != nil || !slices.ContainsFunc(c.facts, func(change fact.Change) bool {
		report, ok := change.Fact.(*fact.Report)
		return ok && slices.ContainsFunc(report.Findings, func(f fact.Finding) bool { return f.Code == fact.CodeRemoteCluster })
	}) {
		return false
	}
	server, _ := multicluster.FindServer(ctx, config, s.Reader) // without one, the findings about the Secrets stand
	return multicluster.FlagOf(server, "multicluster") == "true"
}

// readWithRemotes reads the cluster as if --multicluster had been given.
func (s *sourceFlags) readWithRemotes(cmd *cobra.Command) (*cluster, error) {
	cmdutil.Warnf(cmd, "the server reads other clusters, so this does too; --multicluster=false leaves them out")
	s.remotes.On = true
	if err := s.validate(cmd); err != nil {
		return nil, err
	}
	return s.readCluster(cmd.Context())
}

// compareRemotes adds to a cluster's facts what the others disagree with it in.
func (s *sourceFlags) compareRemotes(ctx context.Context, c *cluster, config *rest.Config) error {
	remotes := c.watcher.Remotes()
	for _, id := range slices.Sorted(maps.Keys(s.remoteContexts)) {
		if !slices.ContainsFunc(remotes, func(r watcher.RemoteStatus) bool { return r.ID == id }) {
			return fmt.Errorf("--remote-context names the cluster %q, which no remote Secret does", id)
		}
	}
	if len(remotes) == 0 {
		c.notes = append(c.notes, "No Secret in "+s.Reader.SystemNamespace+" names another cluster than "+s.Pushgen.ClusterID+", so none was compared.")
	}
	ctx, cancel := context.WithTimeout(ctx, s.watch.RemoteTimeout)
	defer cancel()
	report := &fact.Report{Findings: multicluster.Findings(ctx, c.watcher, config, s.Pushgen.ClusterID, c.facts)}
	c.facts = append(c.facts, fact.Change{Key: fact.Key{Kind: fact.KindReport, Name: "clusters compared"}, Fact: report})
	return nil
}
