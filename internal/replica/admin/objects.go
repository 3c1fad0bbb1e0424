package admin

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// maxQuery bounds the text and the selector of a search.
const maxQuery = 4096

// Objects reads the watcher's facts, so it holds up no push.
func (s *Service) Objects(ctx context.Context, req *ambitv1.ObjectsRequest) (*ambitv1.ObjectsResponse, error) {
	if len(req.GetText())+len(req.GetSelector()) > maxQuery {
		return nil, status.Errorf(codes.InvalidArgument, "the text and the selector are longer than %d bytes", maxQuery)
	}
	selector, err := labels.Parse(req.GetSelector())
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "the selector does not parse: %s", errorText(err))
	}
	done, err := s.beginLoaded(ctx, s.reads)
	if err != nil {
		return nil, err
	}
	defer done()

	type match struct {
		key  fact.Key
		rank int
	}
	var matches []match
	var others []fact.Key
	text := strings.ToLower(strings.TrimSpace(req.GetText()))
	words := slices.Compact(slices.Sorted(strings.FieldsSeq(text)))
	ip, _ := netip.ParseAddr(text) // most texts are none
	for _, c := range s.candidates(req.GetKinds()) {
		prefixed := c.Key.Name
		if strings.Contains(req.GetPrefix(), "/") {
			prefixed = pathOf(c.Key)
		}
		if req.GetNamespace() != "" && req.GetNamespace() != c.Key.Namespace || !strings.HasPrefix(prefixed, req.GetPrefix()) ||
			!selector.Empty() && !selector.Matches(s.parts.Watcher.Labels(c)) {
			continue
		}
		if rank, ok := rankOf(c, text, words, ip); ok {
			matches = append(matches, match{c.Key, rank})
		} else if len(matches) == 0 {
			others = append(others, c.Key)
		}
	}
	out := &ambitv1.ObjectsResponse{}
	if len(matches) == 0 && len(text) <= longestSuggested {
		for _, key := range others {
			if cost, near := nearness(text, pathOf(key)); near {
				matches = append(matches, match{key, cost})
			} else if cost, near := nearness(text, key.Name); near {
				matches = append(matches, match{key, cost})
			}
		}
		out.Near = len(matches) > 0
	}
	slices.SortFunc(matches, func(a, b match) int { return cmp.Or(cmp.Compare(a.rank, b.rank), a.key.Compare(b.key)) })
	if out.Total = uint32(len(matches)); req.GetLimit() > 0 {
		matches = matches[:min(out.GetTotal(), req.GetLimit())]
	}
	for _, m := range matches {
		out.Objects = append(out.Objects, refOf(m.key))
	}
	return out, nil
}

// candidates returns the objects of some kinds, or of all. A node that only a pod names has no fact.
func (s *Service) candidates(names []string) []fact.Change {
	var wanted []fact.Kind
	for _, k := range kinds.All {
		if len(names) == 0 || slices.Contains(names, string(k.Name)) {
			wanted = append(wanted, k.Name)
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	all := s.parts.Watcher.Facts(wanted...)
	if slices.Contains(wanted, fact.KindNode) {
		var nodes []string
		s.parts.View(func(gen *pushgen.Generator) { nodes = gen.NodesOf(fact.Key{}) })
		for _, node := range nodes {
			if key := (fact.Key{Kind: fact.KindNode, Name: node}); s.parts.Watcher.Fact(key) == nil {
				all = append(all, fact.Change{Key: key})
			}
		}
	}
	return all
}

// rankOf puts a whole name before its beginning, and that before any other part. At each
// rank pods come last, since they are many.
func rankOf(c fact.Change, text string, words []string, ip netip.Addr) (rank int, matches bool) {
	if text == "" {
		return 0, true
	}
	var ips []netip.Addr
	switch f := c.Fact.(type) {
	case *fact.Pod:
		ips, rank = f.IPs, 1
	case *fact.Service:
		ips = f.IPs
	}
	path, name := strings.ToLower(pathOf(c.Key)), strings.ToLower(c.Key.Name)
	switch {
	case path == text || name == text || slices.Contains(ips, ip):
		return rank, true
	case strings.HasPrefix(path, text) || strings.HasPrefix(name, text):
		return rank + 2, true
	default:
		return rank + 4, !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(path, word) })
	}
}

func refOf(key fact.Key) *ambitv1.ObjectRef {
	return &ambitv1.ObjectRef{Kind: string(key.Kind), Namespace: sanitize.UTF8(key.Namespace), Name: sanitize.UTF8(key.Name)}
}
