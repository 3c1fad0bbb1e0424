// Package manifest reads Kubernetes objects from YAML and JSON files as an API
// server would accept them, and keeps a store equal to a tree of such files.
//
// A file is cut into pieces of about one object, and each piece is parsed and
// reduced to a fact on its own, so a large List never exists as one tree. A
// file counts whole or not at all.
package manifest

import (
	"bytes"
	"fmt"
	"io"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// The limits of one file. docs/manifests.md states them.
const (
	maxFileSize   = 1 << 30
	maxObjectSize = 8 << 20
	maxDepth      = 200
	maxAliasBytes = 64 << 20
	maxFindings   = 100
)

var errTooLarge = fmt.Errorf("the file is larger than the limit of %d GiB", maxFileSize>>30)

// A lineError is a fault at a line of a file. Its text follows "name:".
type lineError struct {
	line  int
	cause string
}

func (e *lineError) Error() string { return fmt.Sprintf("%d: %s", e.line, e.cause) }

func errorAt(line int, format string, args ...any) error {
	return &lineError{line, fmt.Sprintf(format, args...)}
}

// An object is one definition in a file.
type object struct {
	store.Item
	line int
	// document is set only by a parser that describes.
	document *Document
}

// A content is what a file, or a piece of one, holds.
type content struct {
	objects  []*object
	findings []fact.Finding
	unread   []Document
	// bare has the policies that have no spec.
	bare []fact.Key
	// kubernetes says that it has a Kubernetes object of any kind.
	kubernetes bool
	// foreign is the line of the first document that is not one, or 0.
	foreign int
}

func (c *content) add(more *content) {
	c.objects = append(c.objects, more.objects...)
	c.unread, c.bare = append(c.unread, more.unread...), append(c.bare, more.bare...)
	c.findings = append(c.findings, more.findings[:min(len(more.findings), maxFindings-len(c.findings))]...)
	c.kubernetes = c.kubernetes || more.kubernetes
	if c.foreign == 0 {
		c.foreign = more.foreign
	}
}

func readAll(r io.Reader, size int64) ([]byte, error) {
	if size > maxFileSize {
		return nil, errTooLarge
	}
	buf := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	if _, err := buf.ReadFrom(io.LimitReader(r, maxFileSize+1)); err != nil {
		return nil, err
	}
	if buf.Len() > maxFileSize {
		return nil, errTooLarge
	}
	return buf.Bytes(), nil
}

// A parser reads one file. Its methods may run concurrently.
type parser struct {
	name   string
	reader fact.Reader
	// describe says to make a Document of each object.
	describe bool
	// inspect says that nothing is served from what is read.
	inspect bool
	// aliased counts the bytes that aliases have expanded to.
	aliased atomic.Int64
}

// parse reads a file, and returns its first fault as "name:line: cause". With
// expected set, a file of nothing but other tools' YAML is a fault too.
func (p *parser) parse(data []byte, expected bool) (*content, error) {
	c, err := p.file(data)
	if err == nil && expected && !c.kubernetes && c.foreign > 0 {
		err = errorAt(c.foreign, "this is not a Kubernetes object: it needs apiVersion and kind")
	}
	if err != nil {
		return nil, fmt.Errorf("%s:%w", p.name, err)
	}
	return c, nil
}

func (p *parser) file(data []byte) (*content, error) {
	text, err := toUTF8(data)
	if err != nil {
		return nil, err
	}
	all := &content{}
	var batch []piece
	flush := func() error {
		err := p.pieces(batch, all)
		batch = batch[:0]
		return err
	}
	err = p.split(text, func(next piece) error {
		if batch = append(batch, next); len(batch) < 256 {
			return nil
		}
		return flush()
	})
	if earlier := flush(); earlier != nil {
		return nil, earlier
	}
	return all, err
}

// pieces parses in parallel, and adds the results in order.
func (p *parser) pieces(batch []piece, all *content) error {
	contents, errs := make([]content, len(batch)), make([]error, len(batch))
	var group errgroup.Group
	group.SetLimit(min(runtime.GOMAXPROCS(0), 4))
	var failed atomic.Bool
	for i := 0; i < len(batch) && !failed.Load(); i++ {
		group.Go(func() error {
			root, err := p.tree(batch[i])
			if err == nil {
				err = p.document(root, batch[i].implied, &contents[i])
			}
			if errs[i] = err; err != nil {
				failed.Store(true)
			}
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	for i := range batch {
		if errs[i] != nil {
			return errs[i]
		}
		all.add(&contents[i])
	}
	return nil
}
