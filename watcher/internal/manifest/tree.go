package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
	sigsyaml "sigs.k8s.io/yaml"
)

// parseChunk returns a chunk as the JSON that kubectl would make of it, from which
// objects are decoded, and as a tree, which has the lines and the repeated keys.
func (p *parser) parseChunk(c chunk) (tree *yaml.Node, data []byte, err error) {
	// What is left of a List has a line break for each line of its items.
	if len(c.text)-bytes.Count(c.text, newline) > maxObjectSize {
		return nil, nil, errorAt(c.line, "the object is larger than the limit of %d MiB", maxObjectSize>>20)
	}
	if data = c.text; c.json {
		c.text = jsonAsYAML(data)
	}
	var root yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(c.text))
	if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}, nil, nil
	} else if err != nil {
		return nil, nil, syntaxError(c, err)
	}
	if err := p.expand(root.Content[0], c.line-1, 0, 0); err != nil {
		return nil, nil, err
	}
	// YAMLToJSON would drop any text after the first value in silence.
	if err = decoder.Decode(new(yaml.Node)); err == nil {
		err = errors.New(`"---" must start a line`)
	}
	if !errors.Is(err, io.EOF) {
		return nil, nil, syntaxError(c, err)
	}
	if !c.json {
		if data, err = sigsyaml.YAMLToJSON(c.text); err != nil {
			return nil, nil, syntaxError(c, err)
		}
	}
	return root.Content[0], data, nil
}

var jsonEscapes = strings.NewReplacer(`\\`, `\\`, `\/`, `/`, `\ud`, `\\ud`, `\uD`, `\\uD`)

// jsonAsYAML masks what a JSON string may hold and YAML refuses: some escapes,
// and unprintable characters.
func jsonAsYAML(text []byte) []byte {
	return bytes.Map(func(r rune) rune {
		if r > '~' && !unicode.IsPrint(r) {
			return unicode.ReplacementChar
		}
		return r
	}, []byte(jsonEscapes.Replace(string(text))))
}

var (
	yamlMessage   = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	badStructure  = regexp.MustCompile(`^did not find expected (key|node|'|<)`)
	badCharacter  = regexp.MustCompile(`[^\t\n -~\x{85}\x{a0}-\x{10ffff}]`)
)

// syntaxError gives an error of a YAML library its line in the file.
func syntaxError(c chunk, err error) error {
	m := yamlMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(m[1])
	line, cause := c.line+max(line, 1)-1, m[2]
	if anchor := unknownAnchor.FindStringSubmatch(cause); anchor != nil {
		line = c.lineAt(max(0, bytes.Index(c.text, []byte("*"+anchor[1]))))
	} else if at := badCharacter.FindIndex(c.text); at != nil {
		line, cause = c.lineAt(at[0]), fmt.Sprintf("it has the control character %+q; save the file as UTF-8", c.text[at[0]:at[1]])
	} else if badStructure.MatchString(cause) {
		// This library names the start of the block. kubectl's names the faulty line, counted from 0.
		if _, err := sigsyaml.YAMLToJSON(c.text); err != nil {
			m[1] = yamlMessage.FindStringSubmatch(err.Error())[1]
		}
		line, _ = strconv.Atoi(m[1])
		line = min(c.line+line, c.lineAt(len(c.text)-1))
	}
	return errorAt(line, "invalid YAML: %.200s", cause)
}

// expand replaces the aliases and merge keys of a tree within the limits, and
// shifts its lines. alias is the line of the alias being expanded, or 0.
func (p *parser) expand(n *yaml.Node, shift, depth, alias int) error {
	if alias == 0 {
		n.Line += shift
	} else if p.aliased.Add(int64(16+len(n.Value))) > maxAliasBytes {
		return errorAt(alias, "aliases expand to more than the limit of %d MiB", maxAliasBytes>>20)
	}
	if depth > maxDepth {
		return errorAt(max(alias, n.Line), "the nesting is deeper than the limit of %d levels", maxDepth)
	}
	if n.Kind == yaml.AliasNode {
		return p.expand(n.Alias, shift, depth+1, max(alias, n.Line))
	}
	for i, child := range n.Content {
		if err := p.expand(child, shift, depth+1, alias); err != nil {
			return err
		}
		if child.Kind == yaml.AliasNode {
			n.Content[i] = child.Alias
		}
		if n.Kind == yaml.MappingNode && i%2 == 0 && n.Content[i].Kind != yaml.ScalarNode {
			return errorAt(child.Line, "a key is a mapping or a list; is this a template that was not rendered?")
		}
	}
	if n.Kind == yaml.MappingNode && slices.ContainsFunc(n.Content, isMergeKey) {
		n.Content = merged(n.Content)
	}
	return nil
}

func isMergeKey(n *yaml.Node) bool { return n.Tag == "!!merge" }

// tagMerged marks a key that "<<" brought in, which a later one may override.
const tagMerged = "!merged"

// merged replaces each "<<" with the pairs that it brings in, so that the last of a key counts.
func merged(pairs []*yaml.Node) (out []*yaml.Node) {
	for pair := range slices.Chunk(pairs, 2) {
		sources := pair[1:]
		if !isMergeKey(pair[0]) {
			out, sources = append(out, pair...), nil
		} else if pair[1].Kind == yaml.SequenceNode {
			sources = pair[1].Content
		}
		for _, source := range slices.Backward(sources) {
			for i := 0; i+1 < len(source.Content); i += 2 {
				key := source.Content[i]
				if key.Tag != tagMerged {
					key = new(*key)
					key.Tag = tagMerged
				}
				out = append(out, key, source.Content[i+1])
			}
		}
	}
	return out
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
	if n = lookup(n, keys...); n == nil || isNull(n) {
		return ""
	}
	return n.Value
}

func isNull(n *yaml.Node) bool { return n.Tag == "!!null" }
