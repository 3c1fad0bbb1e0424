// Package manifest reads Kubernetes objects from YAML and JSON files as an API
// server would accept them, and keeps a store equal to a tree of such files.
//
// A file is cut into chunks of about one object, and each is parsed and reduced
// to a fact on its own, so a large List never exists as one tree. A file counts
// whole or not at all. docs/manifests.md has the rules for reloading.
package manifest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"sync/atomic"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sync/errgroup"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// The limits of one file. docs/manifests.md states them.
const (
	maxFileSize   = 1 << 30
	maxObjectSize = 8 << 20
	maxDepth      = 200
	maxListDepth  = 8
	maxAliasBytes = 64 << 20
	maxFindings   = 100
)

// A lineError is a fault at a line of a file. Its text follows "name:".
type lineError struct {
	line  int
	cause string
}

func (e *lineError) Error() string { return fmt.Sprintf("%d: %s", e.line, e.cause) }

func errorAt(line int, format string, args ...any) error {
	return &lineError{line, fmt.Sprintf(format, args...)}
}

// fileError puts a file's name before an error.
func fileError(name string, err error) error {
	if _, ok := errors.AsType[*lineError](err); ok {
		return fmt.Errorf("%s:%w", name, err)
	} else if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("%s: %w", name, err)
}

// An object is one definition in a file.
type object struct {
	store.Item
	line int
	// document is set only by a parser that describes.
	document *Document
	// replaced says that another file was renamed over the one that it came from.
	replaced bool
}

// A content is what a file, or a chunk of one, holds.
type content struct {
	objects  []*object
	findings []fact.Finding
	unread   []Document
	// incomplete has the policies with no spec, and those that deny and have no rules.
	incomplete []fact.Key
	// kubernetes says that it has a Kubernetes object of any kind, and hasObject that it has one other than a List.
	kubernetes, hasObject bool
	// foreign is the line of the first document that is not one, or 0.
	foreign int
	// faults are the chunks and the items of lists that a survey could not read.
	faults []fault
}

type fault struct {
	err  error
	text []byte
}

func (c *content) add(more *content) {
	c.objects = append(c.objects, more.objects...)
	c.unread, c.incomplete = append(c.unread, more.unread...), append(c.incomplete, more.incomplete...)
	c.findings = append(c.findings, more.findings[:min(len(more.findings), maxFindings-len(c.findings))]...)
	c.faults = append(c.faults, more.faults[:min(len(more.faults), maxFindings-len(c.faults))]...)
	c.kubernetes, c.hasObject = c.kubernetes || more.kubernetes, c.hasObject || more.hasObject
	c.foreign = cmp.Or(c.foreign, more.foreign)
}

// A parser reads one file. Its methods may run concurrently.
type parser struct {
	name   string
	reader fact.Reader
	// describe says to make a Document of each object.
	describe bool
	// inspect says that nothing is served from what is read.
	inspect bool
	// survey says to read workloads too, and to go on after a broken chunk.
	survey bool
	// namespace is for objects that state none, and setting is what kustomizations do to the file.
	namespace string
	setting   setting
	// aliased counts the bytes that aliases have expanded to.
	aliased atomic.Int64
}

// parse reads a file, and returns its first fault as "name:line: cause". With
// expected set, a file of nothing but other tools' YAML is a fault too.
func (p *parser) parse(text []byte, expected bool) (*content, error) {
	all := &content{}
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(min(runtime.GOMAXPROCS(0), 4))
	// Chunks are read in parallel, and each waits for the one before it to add its result.
	latest := make(chan error, 1)
	latest <- nil
	err := p.split(text, func(next chunk) error {
		before, done := latest, make(chan error, 1)
		latest = done
		group.Go(func() error {
			var c content
			err := p.readChunk(next, &c)
			if err != nil {
				err = cmp.Or(p.blameSlip(next), err)
			}
			if err != nil && p.survey {
				c.faults, err = append(c.faults, fault{err, next.text}), nil
			}
			err = cmp.Or(<-before, err)
			all.add(&c)
			done <- err
			return err
		})
		return failed.Err()
	})
	if err = cmp.Or(group.Wait(), err); err == nil && expected && !all.kubernetes && all.foreign > 0 {
		err = errorAt(all.foreign, notAnObject)
	}
	if err != nil {
		return nil, fileError(p.name, err)
	}
	return all, nil
}

func (p *parser) readChunk(ch chunk, c *content) error {
	tree, data, err := p.parseChunk(ch)
	if err != nil {
		return err
	} else if tree.Kind == yaml.ScalarNode && !isNull(tree) {
		return errorAt(tree.Line, "the document is a single value, not an object")
	}
	return p.value(tree, data, ch.implied, 0, c)
}
