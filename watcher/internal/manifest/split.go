package manifest

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"unicode/utf8"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// A List that is larger than this is parsed item by item, since a parsed
// document takes some fifty times the memory of its text.
const splitAbove = 1 << 20

// A chunk is what is parsed at once: a document, or an item of a large List.
type chunk struct {
	text []byte
	line int
	json bool
	// implied is the type of the items of the List that it came from.
	implied typeMeta
}

// A span is a range of offsets in a text.
type span struct{ start, end int }

func (c chunk) lineAt(offset int) int { return c.line + bytes.Count(c.text[:offset], newline) }

// cut returns the parts of c at spans, which are in order.
func (c chunk) cut(spans []span) []chunk {
	parts, offset := make([]chunk, len(spans)), 0
	for i, s := range spans {
		c.line, offset = c.line+bytes.Count(c.text[offset:s.start], newline), s.start
		parts[i] = chunk{c.text[s.start:s.end], c.line, c.json, c.implied}
	}
	return parts
}

// split emits the chunks of a file in order.
func (p *parser) split(text []byte, emit func(chunk) error) error {
	if !bytes.HasPrefix(text, []byte("---")) && !bytes.Contains(text, []byte("\n---")) {
		return p.splitDocument(chunk{text: text, line: 1}, emit) // the reader would copy a large List twice
	}
	unread := bytes.NewReader(text)
	buffered := bufio.NewReader(unread)
	documents := utilyaml.NewYAMLReader(buffered)
	for line := 1; ; {
		doc, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			end := len(text) - unread.Len() - buffered.Buffered()
			return errorAt(1+bytes.Count(text[:end-1], newline), `invalid YAML: only a comment may follow "---" on its line`)
		}
		// The reader drops the "---" after a document, but keeps one that no document comes before.
		if err := p.splitDocument(chunk{text: bytes.TrimPrefix(doc, []byte("---")), line: line}, emit); err != nil {
			return err
		}
		line += bytes.Count(doc, newline) + 1
	}
}

var startsAsJSON = regexp.MustCompile(`^\s*[\[{][\s\[{]*"`)

// splitDocument emits each value of a document that is JSON, and any other as YAML.
func (p *parser) splitDocument(doc chunk, emit func(chunk) error) error {
	values, notJSON := jsonValues(doc)
	if notJSON == nil {
		doc.json = true
		for _, value := range doc.cut(values) {
			if err := p.splitList(value, jsonItems, emit); err != nil {
				return err
			}
		}
		return nil
	}
	if startsAsJSON.Match(doc.text) {
		if _, _, notYAML := p.parseChunk(doc); notYAML != nil {
			return notJSON
		}
	}
	if len(doc.text) <= maxObjectSize && bytes.Contains(doc.text, []byte(" &")) {
		return emit(doc) // its items may share anchors
	}
	return p.splitList(doc, yamlItems, emit)
}

// jsonValues finds the JSON values that a document consists of.
func jsonValues(doc chunk) (values []span, err error) {
	if json.Valid(doc.text) { // needs no copy of a large document
		return []span{{len(doc.text) - len(bytes.TrimLeft(doc.text, " \t\n")), len(bytes.TrimRight(doc.text, " \t\n"))}}, nil
	}
	d := json.NewDecoder(bytes.NewReader(doc.text))
	var value json.RawMessage
	for err = d.Decode(&value); err == nil; err = d.Decode(&value) {
		end := int(d.InputOffset())
		values = append(values, span{end - len(value), end})
	}
	if errors.Is(err, io.EOF) {
		return values, nil
	}
	at := len(doc.text) - 1
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		at = int(syntax.Offset) - 1
	}
	r, _ := utf8.DecodeRune(doc.text[at:])
	return nil, errorAt(doc.lineAt(at), "invalid JSON: %s", cmp.Or(oddSpace(r), err.Error()))
}

// splitList emits a large List as its items and then the rest, and anything else as it is.
func (p *parser) splitList(doc chunk, findItems func([]byte) []span, emit func(chunk) error) error {
	if len(doc.text) <= splitAbove {
		return emit(doc)
	}
	items := findItems(doc.text)
	if len(items) == 0 {
		return emit(doc)
	}
	start, end := items[0].start, items[len(items)-1].end
	rest := doc
	rest.text = slices.Concat(doc.text[:start], bytes.Repeat(newline, bytes.Count(doc.text[start:end], newline)), doc.text[end:])
	root, _, err := p.parseChunk(rest)
	if err != nil {
		return err
	}
	var isList bool
	if doc.implied, isList = typeOf(root).itemType(); !isList && lookup(root, "items") != nil {
		return emit(doc)
	}
	for _, item := range doc.cut(items) {
		if err := emit(item); err != nil {
			return err
		}
	}
	return emit(rest)
}

// jsonItems finds the elements of a valid JSON array, or of the one under the key "items".
func jsonItems(text []byte) (items []span) {
	d := json.NewDecoder(bytes.NewReader(text))
	var value json.RawMessage
	token, _ := d.Token()
	for token != json.Delim('[') && d.More() {
		if key, _ := d.Token(); key != "items" {
			_ = d.Decode(&value)
		} else if token, _ = d.Token(); token != json.Delim('[') {
			return nil
		}
	}
	for d.More() && d.Decode(&value) == nil {
		end := int(d.InputOffset())
		items = append(items, span{end - len(value), end})
	}
	return items
}

var itemsKey = regexp.MustCompile(`(?m)^items:(?:\s|#.*)*\n( *-)\s`)

// yamlItems finds the block sequence under the top-level key "items", for which
// no library has a streaming reader. Each span is a sequence of one item.
func yamlItems(text []byte) (items []span) {
	at := itemsKey.FindSubmatchIndex(text)
	if at == nil {
		return nil
	}
	offset, dash := at[2], text[at[2]:at[3]]
	for line := range bytes.Lines(text[offset:]) {
		if rest, ok := bytes.CutPrefix(line, dash); ok && (len(rest) == 0 || isSpace(rest[0])) {
			items = append(items, span{start: offset})
		} else if !isSpace(line[0]) && line[0] != '#' {
			break
		}
		offset += len(line)
		items[len(items)-1].end = offset
	}
	return items
}

func isSpace(b byte) bool { return b == ' ' || b == '\t' || b == '\n' }
