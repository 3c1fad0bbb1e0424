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

// merged replaces each "<<" with the pairs that it brings in and that nothing after
// it overrides. As in kubectl they override earlier keys, which so count as repeated.
func merged(pairs []*yaml.Node) (out []*yaml.Node) {
	taken := map[string]bool{}
	for i := len(pairs) - 2; i >= 0; i -= 2 {
		sources := pairs[i+1 : i+2]
		if !isMergeKey(pairs[i]) {
			out, taken[pairs[i].Value] = append(out, pairs[i+1], pairs[i]), true
			continue
		} else if sources[0].Kind == yaml.SequenceNode {
			sources = sources[0].Content
		}
		for _, source := range sources {
			for j := len(source.Content) - 2; j >= 0; j -= 2 {
				if key := source.Content[j]; !taken[key.Value] {
					out = append(out, source.Content[j+1], key)
				}
			}
			for j := 0; j < len(source.Content); j += 2 {
				taken[source.Content[j].Value] = true
			}
		}
	}
	slices.Reverse(out)
	return out
}

// entry returns a key of a mapping and its value, or nil. Of keys that repeat, the last counts.
func entry(n *yaml.Node, name string) (key, value *yaml.Node) {
	for i := len(n.Content) - 2; i >= 0 && n.Kind == yaml.MappingNode; i -= 2 {
		if n.Content[i].Value == name {
			return n.Content[i], n.Content[i+1]
		}
	}
	return nil, nil
}

// lookup follows keys through mappings, and returns nil if one is missing.
func lookup(n *yaml.Node, keys ...string) *yaml.Node {
	for i := 0; i < len(keys) && n != nil; i++ {
		_, n = entry(n, keys[i])
	}
	return n
}

// textAt returns the scalar under keys, or "".
func textAt(n *yaml.Node, keys ...string) string {
	if n = lookup(n, keys...); n == nil || isNull(n) {
		return ""
	}
	return n.Value
}

func isNull(n *yaml.Node) bool { return n.Tag == "!!null" }
