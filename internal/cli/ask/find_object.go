package ask

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// FindObject is ParseObject, but if neither -n nor a context gives a namespace, it asks a server for the only one that has a bare name.
func (q *Querier) FindObject(cmd *cobra.Command, args []string) (fact.Key, error) {
	key, err := q.ParseObject(args)
	word, name, _ := strings.Cut(strings.Join(args, "/"), "/")
	if err == nil || q.DefaultNamespace() != "" || name == "" || strings.Contains(name, "/") {
		return key, err
	}
	key, wrong := kinds.ParseKey(word, "default/"+name)
	if wrong != nil {
		return key, err
	}
	const most = 1000
	found, err := Any(cmd, q, ambitv1.AdminServiceClient.Objects, &ambitv1.ObjectsRequest{Kinds: []string{string(key.Kind)}, Prefix: name, Text: name, Limit: most})
	if err != nil {
		return key, err
	}
	q.Unreachable = nil // the question itself is yet to be asked
	var paths []string
	for _, o := range found.GetObjects() {
		if o.GetName() == name {
			key.Namespace, paths = o.GetNamespace(), append(paths, PathOf(o))
		}
	}
	switch {
	case len(paths) > 1:
		return key, cmdutil.Usagef("several namespaces have a %s %s: give NAMESPACE/NAME, such as %s or %s", key.Kind, name, paths[0], paths[1])
	case found.GetTotal() > most:
		return key, cmdutil.Usagef("too many names begin with %s: give NAMESPACE/NAME", name)
	case len(paths) == 0:
		return key, cmdutil.Usagef("no namespace has a %s %s: check the name, or give NAMESPACE/NAME", key.Kind, name)
	}
	return key, nil
}
