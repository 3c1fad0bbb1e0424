package query

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/meshflags"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// waitFiles are the manifests that name the objects to wait for.
type waitFiles struct {
	paths     []string
	manifests meshflags.Manifests
}

func (f *waitFiles) add(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&f.paths, "filename", "f", nil, "wait for the objects in the file or folder at `PATH`, or - for standard input; may be repeated")
	f.manifests.Add(cmd)
}

// keys fails if the files have nothing to wait for, since that would pass for success.
func (f *waitFiles) keys(cmd *cobra.Command, q *ask.Querier) (keys []fact.Key, err error) {
	if len(f.paths) == 0 {
		return nil, nil
	}
	f.manifests.Namespace = q.DefaultNamespace()
	read, err := f.manifests.Read(cmd, f.paths, fact.Reader{})
	if err != nil {
		return nil, err
	}
	skipped := 0
	for _, d := range read.Documents {
		if d.Unread || d.Key.Kind == fact.KindMesh && d.Fact == nil && !d.Noted().OtherMesh {
			skipped++
		} else {
			keys = append(keys, d.Key)
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("the files have no object that ambit reads, so there is nothing to wait for")
	} else if skipped > 0 {
		cmdutil.Warnf(cmd, "skipped %s that ambit does not read", ask.Counted(skipped, "object"))
	}
	return keys, nil
}
