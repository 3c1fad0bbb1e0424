package manifest

import (
	"bytes"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A List that is larger than this is parsed item by item.
const splitAbove = 1 << 20

// A piece is a document, or an item of a large List.
type piece struct {
	text []byte
	line int
	json bool
	// implied is the type of the items of the List that it came from.
	implied typeMeta
}

// split cuts a file into pieces. A document marker at the start of a line
// means the same wherever it stands, so no parsing is needed to find it.
func (p *parser) split(text []byte, emit func(piece) error) error {
	start, startLine := -1, 0 // where the current document's content begins
	offset, line := 0, 0
	end := func() error {
		if start < 0 {
			return nil
		}
		doc := piece{text: text[start:offset], line: startLine}
		start = -1
		return p.splitDocument(doc, emit)
	}
	for l := range bytes.Lines(text) {
		line++
		skip := 0
		if hasToken(l, "---") || hasToken(l, "...") {
			if err := end(); err != nil {
				return err
			}
			skip = len("---")
		}
		if start < 0 && !isBlank(l[skip:]) && !isDirective(l) {
			start, startLine = offset+skip, line
		}
		offset += len(l)
	}
	return end()
}

func hasToken(line []byte, token string) bool {
	rest, ok := bytes.CutPrefix(line, []byte(token))
	return ok && (len(rest) == 0 || rest[0] == ' ' || rest[0] == '\t' || rest[0] == '\n')
}

func isDirective(line []byte) bool { return hasToken(line, "%YAML") || hasToken(line, "%TAG") }

func isBlank(line []byte) bool {
	line = bytes.TrimLeft(line, " \t\n")
	return len(line) == 0 || line[0] == '#'
}

func (p *parser) splitDocument(doc piece, emit func(piece) error) error {
	if first := bytes.TrimLeft(doc.text, " \t"); first[0] == '{' || first[0] == '[' {
		values, err := jsonValues(doc)
		if err == nil {
			for _, value := range values {
				if err := p.splitList(value, jsonItems, emit); err != nil {
					return err
				}
			}
			return nil
		}
		// It may be YAML in flow style. If it is neither, JSON's error is the
		// better one for text that starts as JSON does.
		if _, notYAML := p.tree(doc); notYAML != nil {
			if strings.Contains(err.Error(), parserDepth) {
				return tooDeep(doc.line)
			}
			if rest := bytes.TrimLeft(first, "{[ \t\n"); bytes.HasPrefix(rest, []byte(`"`)) {
				return err
			}
			return notYAML
		}
		return emit(doc)
	}
	if len(doc.text) <= maxObjectSize && bytes.Contains(doc.text, []byte(" &")) {
		return emit(doc) // its items may share anchors
	}
	return p.splitList(doc, yamlItems, emit)
}

// splitList emits a large List as its items, and anything else as it is. cut
// returns the items, and the document with only their line breaks left.
func (p *parser) splitList(doc piece, cut func(piece) ([]byte, []piece), emit func(piece) error) error {
	if len(doc.text) <= splitAbove {
		return emit(doc)
	}
	rest, items := cut(doc)
	if len(items) == 0 {
		return emit(doc)
	}
	head := piece{text: rest, line: doc.line, json: doc.json}
	root, err := p.tree(head)
	if err != nil {
		return err
	}
	var implied typeMeta
	if root.Kind == yaml.MappingNode {
		var isList bool
		if implied, isList = typeOf(root).itemType(); !isList {
			return emit(doc)
		}
	}
	for _, item := range items {
		item.implied = implied
		if err := emit(item); err != nil {
			return err
		}
	}
	return emit(head)
}

// yamlItems cuts out the block sequence under the top-level key "items". Each
// piece is a sequence of one item.
func yamlItems(doc piece) (rest []byte, items []piece) {
	inside, indent := false, -1
	offset, start, line := 0, 0, doc.line
	for l := range bytes.Lines(doc.text) {
		text := bytes.TrimLeft(l, " ")
		depth := len(l) - len(text)
		switch {
		case !inside:
			inside = indent < 0 && hasToken(l, "items:") && isBlank(l[len("items:"):])
		case hasToken(text, "-") && (indent < 0 || depth == indent):
			indent, start = depth, offset
			items = append(items, piece{line: line})
		case !isBlank(l) && (indent < 0 || depth == 0):
			inside = false
		}
		offset += len(l)
		line++
		if inside && indent >= 0 {
			items[len(items)-1].text = doc.text[start:offset]
			l = newline
		}
		if len(rest)+len(l) > maxObjectSize && len(l) > 1 {
			return nil, nil
		}
		rest = append(rest, l...)
	}
	return rest, items
}
