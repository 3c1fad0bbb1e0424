package manifest

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// duplicateSubject starts the subject of each report of a duplicate.
const duplicateSubject = "duplicate "

// A state has objects and reports. In one that lists changes, nil stands for a removal.
type state map[fact.Key]*object

// report sets the findings about a subject, or with none removes them.
func (s state) report(subject string, findings ...fact.Finding) {
	item := store.ReportItem(subject, findings...)
	if s[item.Key] = nil; len(findings) > 0 {
		s[item.Key] = &object{Item: item}
	}
}

// A merger joins files in the order of their names. Of two definitions of one
// object the later wins, as it would with kubectl apply. The zero value has no files.
type merger struct {
	files map[string]*content
	// definitions are in that order, and claims have the keys of the winners, sorted.
	definitions map[fact.Key][]definition
	claims      map[claim][]fact.Key
}

type definition struct {
	*object
	file string
}

func (d definition) place() string { return d.file + ":" + strconv.Itoa(d.line) }

// A claim is a value that an API server gives to only one object.
type claim struct{ field, value string }

// claimsOf returns the claims of the definition that wins, if there is one.
func claimsOf(all []definition) (claims []claim) {
	if len(all) == 0 {
		return nil
	}
	switch f := all[len(all)-1].Fact.(type) {
	case *fact.Pod:
		claims = append(claims, claim{"uid", f.UID})
	case *fact.Service:
		for _, ip := range f.IPs {
			claims = append(claims, claim{"clusterIP", ip.String()})
		}
	}
	return claims
}

// update takes the place of all files, and returns what that may have changed. It
// visits only the objects of the files that differ, and their duplicates.
func (m *merger) update(files map[string]*content) (changes state) {
	if m.files == nil {
		m.definitions, m.claims = map[fact.Key][]definition{}, map[claim][]fact.Key{}
	}
	changes = state{}
	// touched has the new definitions of each key that has gained or lost one.
	touched := map[fact.Key][]definition{}
	for name, c := range m.files {
		if files[name] != c {
			changes.report("file " + name)
			for _, o := range c.objects {
				touched[o.Key] = nil
			}
		}
	}
	for name, c := range files {
		if m.files[name] != c {
			changes.report("file "+name, c.findings...)
			for _, o := range c.objects {
				touched[o.Key] = append(touched[o.Key], definition{o, name})
			}
		}
	}
	claimed := map[claim][]fact.Key{}
	for key, all := range touched {
		before := m.definitions[key]
		for _, d := range before {
			if files[d.file] == m.files[d.file] {
				all = append(all, d)
			}
		}
		slices.SortStableFunc(all, func(a, b definition) int { return strings.Compare(a.file, b.file) })
		for _, c := range claimsOf(before) {
			claimed[c] = slices.Clip(claimed[c]) // to be judged again, even if nothing claims it now
		}
		for _, c := range claimsOf(all) {
			claimed[c] = append(claimed[c], key)
		}
		m.define(key, all, changes)
	}
	for c, keys := range claimed {
		for _, key := range m.claims[c] {
			if _, ok := touched[key]; !ok {
				keys = append(keys, key)
			}
		}
		m.claim(c, keys, changes)
	}
	m.files = files
	return changes
}

func (m *merger) define(key fact.Key, all []definition, changes state) {
	if conflicts(all) {
		changes.report(duplicateSubject+key.String(), conflictFinding(key, enumerate(all, definition.place)))
	} else if len(all) > 1 {
		changes.report(duplicateSubject+key.String(), fact.Finding{
			Code:   fact.CodeDuplicateObject,
			Object: key.String(),
			Effect: fmt.Sprintf("It is defined at %s. Only the one at %s counts.", enumerate(all, definition.place), all[len(all)-1].place()),
			Fix:    "Remove or rename all but one.",
		})
	} else if len(m.definitions[key]) > 1 {
		changes.report(duplicateSubject + key.String())
	}
	if len(all) == 0 {
		changes[key] = nil
		delete(m.definitions, key)
		return
	}
	m.definitions[key], changes[key] = all, all[len(all)-1].object
}

// conflicts reports whether a policy has definitions that differ. To let the last win
// would drop what another forbids.
func conflicts(all []definition) bool {
	return len(all) > 1 && isPolicyKind(all[0].Key.Kind) && slices.ContainsFunc(all, func(d definition) bool { return !d.Same(all[0].Item) })
}

func conflictFinding(key fact.Key, places string) fact.Finding {
	return fact.Finding{
		Code: fact.CodeDuplicateObject, Object: key.String(), Fix: "Remove or rename all but one.", Closed: true,
		Effect: "It is defined in different ways at " + places + ". kubectl apply would keep only the last. " +
			"A server that reads the files does not start, and one that runs keeps the version that is in force.",
	}
}

// conflictErrors names the first few policies whose definitions differ.
func (m *merger) conflictErrors() error {
	var errs []error
	for _, all := range m.definitions {
		if conflicts(all) {
			errs = append(errs, fmt.Errorf("%s is defined in different ways at %s; remove or rename all but one", all[0].Key, enumerate(all, definition.place)))
		}
	}
	slices.SortFunc(errs, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return errors.Join(errs[:min(len(errs), maxNamed)]...)
}

func (m *merger) claim(c claim, keys []fact.Key, changes state) {
	if len(keys) > 1 {
		slices.SortFunc(keys, fact.Key.Compare)
		owners := enumerate(keys, func(key fact.Key) string {
			all := m.definitions[key]
			return fmt.Sprintf("%s (%s)", key, all[len(all)-1].place())
		})
		changes.report(duplicateSubject+c.field+" "+c.value, fact.Finding{
			Code:   fact.CodeDuplicateObject,
			Object: keys[0].String(),
			Effect: fmt.Sprintf("The %s %q belongs to %s, so a node cannot tell them apart.", c.field, c.value, owners),
			Fix:    fmt.Sprintf("Give each its own %s.", c.field),
		})
	} else if len(m.claims[c]) > 1 {
		changes.report(duplicateSubject + c.field + " " + c.value)
	}
	if m.claims[c] = keys; len(keys) == 0 {
		delete(m.claims, c)
	}
}

// maxNamed is how many of a list a message names.
const maxNamed = 10

// enumerate names the first few of a list of two or more.
func enumerate[T any](list []T, name func(T) string) string {
	var names []string
	for _, item := range list[:min(len(list), maxNamed)] {
		names = append(names, name(item))
	}
	if len(list) > maxNamed {
		names = append(names, fmt.Sprintf("%d more", len(list)-maxNamed))
	}
	return strings.Join(names[:len(names)-1], ", ") + " and " + names[len(names)-1]
}
