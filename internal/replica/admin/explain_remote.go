package admin

import (
	"cmp"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/analysis/clusters"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// explainRemoteService answers for a Service that only other clusters have, and that is not served here.
func (s *Service) explainRemoteService(req *ambitv1.ExplainRequest, notFound error) (*ambitv1.ExplainResponse, error) {
	text, remotes := errorText(notFound), s.parts.Watcher.Remotes()
	key, ok := serviceNamed(req.GetSubject(), req.GetNamespace(), cmp.Or(s.parts.Pushgen.ClusterDomain, "cluster.local"))
	if !ok {
		return nil, status.Error(codes.NotFound, text)
	}
	out := &ambitv1.ExplainResponse{Explanation: &ambitv1.Explanation{Object: key.String(), Summary: "is not served in this cluster"}}
	s.parts.View(func(gen *pushgen.Generator) {
		out.Clusters = clusters.ExplainService(gen, remotes, key.Namespace, key.Name)
	})
	if len(out.Clusters) > 0 {
		return out, nil
	}
	var unread []string
	for _, r := range remotes {
		if r.State != watcher.RemoteSynced {
			unread = append(unread, r.ID+" ("+string(r.State)+")")
		}
	}
	if unread != nil {
		text += "; it may be in a cluster that is not being read: " + strings.Join(unread, ", ")
	}
	return nil, status.Error(codes.NotFound, text)
}

// serviceNamed returns the Service that a subject would be, with or without its kind and namespace, or as a hostname.
func serviceNamed(subject, namespace, domain string) (fact.Key, bool) {
	kind, path, _ := strings.Cut(subject, "/")
	if _, err := kinds.ParseKey(kind, "a/b"); err != nil || path == "" {
		kind, path = "service", subject
	}
	if name, rest, dotted := strings.Cut(path, "."); dotted {
		path = strings.TrimSuffix(strings.TrimSuffix(strings.TrimSuffix(rest, "."), "."+domain), ".svc") + "/" + name
	} else if !strings.Contains(path, "/") {
		path = namespace + "/" + path
	}
	key, err := kinds.ParseKey(kind, path)
	return key, err == nil && key.Kind == fact.KindService && !strings.Contains(key.Namespace, ".")
}
