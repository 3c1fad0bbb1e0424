package manifest

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	tagString = "!!str"
	tagBool   = "!!bool"
	tagInt    = "!!int"
	tagFloat  = "!!float"
	tagNull   = "!!null"
	tagMerge  = "!!merge"
)

// tree parses a piece. The result is within the limits, has the file's line
// numbers, and has no aliases or merge keys left.
func (p *parser) tree(doc piece) (*yaml.Node, error) {
	// What is left of a List has a line break for each line of its items.
	if len(doc.text) > maxObjectSize && len(doc.text)-bytes.Count(doc.text, newline) > maxObjectSize {
		return nil, errorAt(doc.line, "the object is larger than the limit of %d MiB", maxObjectSize>>20)
	}
	if doc.json {
		return newJSONReader(doc).node(0)
	}
	var root, extra yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(doc.text))
	if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: tagNull}, nil
	} else if err != nil {
		return nil, syntaxError(doc, err)
	}
	// The parser stops at the end of a value, even if text follows.
	if err := decoder.Decode(&extra); err == nil {
		return nil, errorAt(doc.line+extra.Line-1, `invalid YAML: "---" must start a line`)
	} else if !errors.Is(err, io.EOF) {
		return nil, syntaxError(doc, err)
	}
	if err := p.measure(root.Content[0], doc.line-1, 0, 0); err != nil {
		return nil, err
	}
	return root.Content[0], flatten(root.Content[0])
}

var (
	yamlMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	lostAnchor  = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
)

func syntaxError(doc piece, err error) error {
	m := yamlMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(m[1])
	if strings.Contains(m[2], parserDepth) {
		return tooDeep(doc.line + max(line, 1) - 1)
	}
	if anchor := lostAnchor.FindStringSubmatch(m[2]); anchor != nil {
		before, _, _ := bytes.Cut(doc.text, []byte("*"+anchor[1]))
		line = 1 + bytes.Count(before, newline)
	} else if len(doc.text) <= 64<<10 && strings.HasPrefix(m[2], "did not find expected") {
		line = firstFailingLine(doc.text, line, err)
	}
	return errorAt(doc.line+max(line, 1)-1, "invalid YAML: %s", m[2])
}

// firstFailingLine finds the line that brings an error about. The parser names
// the start of the enclosing block instead, which may be far above.
func firstFailingLine(text []byte, from int, want error) int {
	var ends []int
	end := 0
	for l := range bytes.Lines(text) {
		end += len(l)
		ends = append(ends, end)
	}
	from = min(from, len(ends)-1)
	i, found := slices.BinarySearchFunc(ends[from:], want, func(end int, want error) int {
		if err := yaml.Unmarshal(text[:end], &yaml.Node{}); err != nil && err.Error() == want.Error() {
			return 0
		}
		return -1
	})
	if !found {
		return from + 1
	}
	return from + i + 1
}

// parserDepth is how the YAML and JSON parsers word their own, far higher, limit.
const parserDepth = "exceeded max depth"

func tooDeep(line int) error {
	return errorAt(line, "the nesting is deeper than the limit of %d levels", maxDepth)
}

// measure enforces the limits on a tree as its aliases expand it, and shifts
// its lines. alias is the line of the alias being expanded, or 0.
func (p *parser) measure(n *yaml.Node, shift, depth, alias int) error {
	if alias == 0 {
		n.Line += shift
	} else if p.aliased.Add(int64(16+len(n.Value))) > maxAliasBytes {
		return errorAt(alias, "aliases expand to more than the limit of %d MiB", maxAliasBytes>>20)
	}
	if depth > maxDepth {
		return tooDeep(max(alias, n.Line))
	}
	if n.Kind == yaml.AliasNode {
		return p.measure(n.Alias, shift, depth+1, max(alias, n.Line))
	}
	for _, child := range n.Content {
		if err := p.measure(child, shift, depth+1, alias); err != nil {
			return err
		}
	}
	return nil
}

// flatten replaces aliases and merge keys. An anchor comes before its aliases,
// so what they point to is flat already.
func flatten(n *yaml.Node) error {
	for i, child := range n.Content {
		if child.Kind == yaml.AliasNode {
			n.Content[i] = child.Alias
		} else if err := flatten(child); err != nil {
			return err
		}
	}
	isMerge := func(key *yaml.Node) bool { return key.Tag == tagMerge }
	if n.Kind != yaml.MappingNode || !slices.ContainsFunc(n.Content, isMerge) {
		return nil
	}
	var pairs, sources []*yaml.Node
	taken := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		switch key, value := pair[0], pair[1]; {
		case !isMerge(key):
			pairs, taken[key.Value] = append(pairs, key, value), true
		case value.Kind == yaml.SequenceNode:
			sources = append(sources, value.Content...)
		default:
			sources = append(sources, value)
		}
	}
	for _, source := range sources {
		if source.Kind != yaml.MappingNode {
			return errorAt(source.Line, `invalid YAML: only a mapping can be merged with "<<"`)
		}
		for pair := range slices.Chunk(source.Content, 2) {
			if key := pair[0].Value; !taken[key] {
				pairs, taken[key] = append(pairs, pair...), true
			}
		}
	}
	n.Content = pairs
	return nil
}

// lookup follows keys through mappings, and returns nil if one is missing. Of
// keys that repeat, the last counts.
func lookup(n *yaml.Node, keys ...string) *yaml.Node {
	if len(keys) == 0 {
		return n
	}
	for i := len(n.Content) - 2; i >= 0 && n.Kind == yaml.MappingNode; i -= 2 {
		if n.Content[i].Value == keys[0] {
			return lookup(n.Content[i+1], keys[1:]...)
		}
	}
	return nil
}

// textAt returns the scalar under keys, or "".
func textAt(n *yaml.Node, keys ...string) string {
	if n = lookup(n, keys...); n == nil || n.Tag == tagNull {
		return ""
	}
	return n.Value
}

// booleans are those of YAML 1.1, which kubectl reads.
var booleans = map[string]bool{
	"y": true, "Y": true, "yes": true, "Yes": true, "YES": true, "on": true, "On": true, "ON": true,
	"true": true, "True": true, "TRUE": true,
	"n": false, "N": false, "no": false, "No": false, "NO": false, "off": false, "Off": false, "OFF": false,
	"false": false, "False": false, "FALSE": false,
}

// A shape is a JSON type, worded for an error message.
type shape string

const (
	aMapping shape = "a mapping"
	aList    shape = "a list"
	aString  shape = "a string"
	aNumber  shape = "a number"
	aBoolean shape = "a boolean"
	null     shape = "empty"
)

func shapeOf(n *yaml.Node) shape {
	switch {
	case n.Kind == yaml.MappingNode:
		return aMapping
	case n.Kind == yaml.SequenceNode:
		return aList
	case n.Tag == tagNull:
		return null
	case n.Tag == tagInt || n.Tag == tagFloat:
		return aNumber
	}
	if _, ok := booleans[n.Value]; ok && (n.Style == 0 || n.Tag == tagBool) {
		return aBoolean
	}
	return aString
}
