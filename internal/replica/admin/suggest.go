package admin

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/base/spell"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func pathOf(key fact.Key) string { return strings.TrimPrefix(key.Namespace+"/"+key.Name, "/") }

func (s *Service) suggestObjects(key fact.Key) string {
	var paths []string
	for _, c := range s.parts.Watcher.Facts(key.Kind) {
		paths = append(paths, pathOf(c.Key))
	}
	return suggest(pathOf(key), paths)
}

// longestSuggested bounds a word for which near names are looked for.
const longestSuggested = 320

// nearness says whether a name is near a word in lower case, and how far. Near are typos,
// names that start with the word, and the same name in another namespace.
func nearness(word, name string) (cost int, near bool) {
	base := func(path string) string { return path[strings.IndexByte(path, '/')+1:] }
	limit := min(1+len(base(word))/4, 3)
	switch {
	case strings.HasPrefix(name, word), base(name) == base(word):
		return 1, true
	case max(len(name)-len(word), len(word)-len(name)) <= limit && distance(word, name) <= limit:
		return distance(word, name), true
	default:
		return limit + 1, strings.Contains(base(name), base(word)) || len(name) > len(word) && len(base(word)) > 3 && distance(word, name[:len(word)]) <= 1
	}
}

// suggest returns "; did you mean a or b?", or "" if no name is near.
func suggest(word string, names []string) string {
	const most = 5
	if len(word) > longestSuggested {
		return ""
	}
	word = strings.ToLower(word)
	type match struct {
		name string
		cost int
	}
	var near []match
	for _, name := range names {
		if cost, ok := nearness(word, name); ok {
			near = append(near, match{name, cost})
		}
	}
	if len(near) == 0 {
		return ""
	}
	slices.SortFunc(near, func(a, b match) int { return cmp.Or(cmp.Compare(a.cost, b.cost), cmp.Compare(a.name, b.name)) })
	var best []string
	for _, m := range near[:min(len(near), most)] {
		best = append(best, m.name)
	}
	return "; did you mean " + strings.Join(best, " or ") + "?"
}

// distance skips the common prefix, since spell looks at only the first 64 bytes.
func distance(a, b string) int {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	return spell.Distance(a, b)
}
