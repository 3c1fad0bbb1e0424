package server

import (
	"bytes"
	"iter"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ambit-mesh/ambit/cache"
)

const (
	// maxRetained bounds the unanswered responses of a stream whose content is kept, so
	// that a NACK can be traced to resources.
	maxRetained = 256 << 10
	// maxRejectedBytes bounds the names and reasons that are kept for a stream.
	maxRejectedBytes = 256 << 10
)

// A Standing is a NACK whose resources the client has accepted no later version of.
type Standing struct {
	*Rejection
	// Resources are sorted. It is empty if they are not known.
	Resources []string
}

// rejections holds the resources that a client has rejected, until it accepts a later
// version or their removal. Nothing is sent again unchanged, so until then they are not in
// force on its node, whatever else it accepts. The zero value is ready.
type rejections struct {
	byName map[resourceName]*Rejection
	// untraced is the latest NACK whose resources are not all in byName. It stands for as
	// long as the stream does.
	untraced *Rejection
}

type resourceName struct {
	typ  cache.Type
	name string
}

// settle follows the answer to one response. nack is nil for an ACK.
func (r *rejections) settle(s *sent, nack *Rejection, reason []byte) {
	if nack == nil && len(r.byName) == 0 {
		return
	}
	var named, others, removals []string
	var blamed map[string]bool
	if nack != nil {
		blamed = blamedIn(reason)
	}
	for name, removed := range namesIn(s.parts) {
		if delete(r.byName, resourceName{s.typ, string(name)}); nack == nil {
			continue
		} else if blamed[string(name)] {
			named = append(named, string(name))
		} else if removed {
			removals = append(removals, string(name))
		} else {
			others = append(others, string(name))
		}
	}
	if nack == nil {
		return
	}
	if s.parts == nil { // too large to keep, so the client's word must do
		named = slices.Collect(maps.Keys(blamed))
	} else if len(named) == 0 {
		if named = others; len(others) == 0 {
			named = removals
		}
	}
	r.add(s.typ, named, nack)
}

func (r *rejections) add(typ cache.Type, names []string, nack *Rejection) {
	if len(names) == 0 {
		r.untraced = nack
		return
	}
	if r.byName == nil {
		r.byName = map[resourceName]*Rejection{}
	}
	const overhead = 64
	size, counted := len(nack.Reason), map[*Rejection]bool{}
	for key, old := range r.byName {
		if size += overhead + len(key.name); !counted[old] {
			size, counted[old] = size+overhead+len(old.Reason), true
		}
	}
	for _, name := range names {
		if size += overhead + len(name); size > maxRejectedBytes {
			r.untraced = nack
			return
		}
		r.byName[resourceName{typ, name}] = nack
	}
}

// standing returns them oldest first.
func (r *rejections) standing() (all []Standing) {
	if len(r.byName) == 0 && r.untraced == nil {
		return nil
	}
	names := map[*Rejection][]string{}
	for key, nack := range r.byName {
		names[nack] = append(names[nack], key.name)
	}
	if r.untraced != nil {
		names[r.untraced] = nil
	}
	for nack, resources := range names {
		slices.Sort(resources)
		all = append(all, Standing{nack, resources})
	}
	slices.SortFunc(all, func(a, b Standing) int { return a.At.Compare(b.At) })
	return all
}

// blamedIn returns the resources that a reason names as ztunnel does: "name: cause; name: cause".
func blamedIn(reason []byte) map[string]bool {
	blamed := map[string]bool{}
	for item := range bytes.SplitSeq(reason[:min(len(reason), maxRejectedBytes)], []byte("; ")) {
		if name, _, found := bytes.Cut(item, []byte(": ")); found && bytes.ContainsRune(name, '/') && !bytes.ContainsRune(name, ' ') {
			blamed[strings.Trim(string(name), `"`)] = true
		}
	}
	return blamed
}

// namesIn yields the name of each resource in a response's parts, and whether it is a removal.
func namesIn(parts [][]byte) iter.Seq2[[]byte, bool] {
	const resourceNameField, removedField = 3, 6
	return func(yield func([]byte, bool) bool) {
		for _, part := range parts {
			for number, item := range fieldsOf(part) {
				if number != removedField {
					for inner, value := range fieldsOf(item) {
						if inner == resourceNameField {
							item = value
						}
					}
				}
				if !yield(item, number == removedField) {
					return
				}
			}
		}
	}
}

// fieldsOf yields the fields of a message that the cache encoded, which are all length-delimited.
func fieldsOf(message []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for len(message) > 0 {
			number, _, tagSize := protowire.ConsumeTag(message)
			value, size := protowire.ConsumeBytes(message[max(tagSize, 0):])
			if tagSize < 0 || size < 0 || !yield(number, value) {
				return
			}
			message = message[tagSize+size:]
		}
	}
}
