package manifest

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// duplicateSubject starts the subject of each report of a duplicate.
const duplicateSubject = "duplicate "

// A state is what a set of files says together, reports included.
type state map[fact.Key]*object

func (s state) report(subject string, findings ...fact.Finding) {
	if len(findings) > 0 {
		item := store.ReportItem(subject, findings...)
		s[item.Key] = &object{Item: item}
	}
}

// merge joins files in the order of their names. Of two definitions of one
// object the later wins, as it would with kubectl apply.
func merge(files map[string]*content) state {
	s, places := state{}, map[fact.Key][]string{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		for _, o := range files[name].objects {
			s[o.Key] = o
			places[o.Key] = append(places[o.Key], name+":"+strconv.Itoa(o.line))
		}
		s.report("file "+name, files[name].findings...)
	}
	// A claim is a value that an API server gives to only one object.
	type claim struct{ field, value string }
	claims := map[claim][]fact.Key{}
	for key, at := range places {
		switch f := s[key].Fact.(type) {
		case *fact.Pod:
			c := claim{"uid", f.UID}
			claims[c] = append(claims[c], key)
		case *fact.Service:
			for _, ip := range f.IPs {
				c := claim{"clusterIP", ip.String()}
				claims[c] = append(claims[c], key)
			}
		}
		if len(at) > 1 {
			s.report(duplicateSubject+key.String(), fact.Finding{
				Code:   fact.CodeDuplicateObject,
				Object: key.String(),
				Effect: fmt.Sprintf("It is defined at %s. Only the one at %s counts.", enumerate(at), at[len(at)-1]),
				Fix:    "Remove or rename all but one.",
			})
		}
	}
	for c, keys := range claims {
		if len(keys) > 1 {
			slices.SortFunc(keys, fact.Key.Compare)
			names := make([]string, len(keys))
			for i, key := range keys {
				names[i] = fmt.Sprintf("%s (%s)", key, places[key][len(places[key])-1])
			}
			s.report(duplicateSubject+c.field+" "+c.value, fact.Finding{
				Code:   fact.CodeDuplicateObject,
				Object: keys[0].String(),
				Effect: fmt.Sprintf("The %s %q belongs to %s, so a node cannot tell them apart.", c.field, c.value, enumerate(names)),
				Fix:    fmt.Sprintf("Give each its own %s.", c.field),
			})
		}
	}
	return s
}

// enumerate names the first few of a list.
func enumerate(names []string) string {
	const most = 10
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names[:len(names)-1], ", ") + " and " + names[len(names)-1]
}
