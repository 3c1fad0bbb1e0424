package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
)

// A jsonReader is a JSON decoder that knows its line. JSON does not go through
// the YAML parser, which refuses some of it, such as escaped surrogate pairs.
type jsonReader struct {
	*json.Decoder
	text         []byte
	offset, line int
}

func newJSONReader(doc piece) *jsonReader {
	r := &jsonReader{Decoder: json.NewDecoder(bytes.NewReader(doc.text)), text: doc.text, line: doc.line}
	r.UseNumber()
	return r
}

// lineAt must be given offsets that never go back.
func (r *jsonReader) lineAt(offset int) int {
	r.line += bytes.Count(r.text[r.offset:offset], newline)
	r.offset = offset
	return r.line
}

// A length takes the size of a JSON value without copying it.
type length int

func (n *length) UnmarshalJSON(text []byte) error {
	*n = length(len(text))
	return nil
}

// skip passes over the next value, and returns it.
func (r *jsonReader) skip() (piece, error) {
	var n length
	if err := r.Decode(&n); err != nil {
		return piece{}, err
	}
	end := int(r.InputOffset())
	start := end - int(n)
	return piece{text: r.text[start:end], line: r.lineAt(start), json: true}, nil
}

// jsonValues cuts a document into the JSON values that it consists of.
func jsonValues(doc piece) ([]piece, error) {
	if json.Valid(doc.text) { // the usual case needs no buffer
		doc.json = true
		return []piece{doc}, nil
	}
	var values []piece
	for r := newJSONReader(doc); ; {
		value, err := r.skip()
		if errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil {
			at := len(bytes.TrimRight(doc.text, "\n"))
			if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
				at = max(r.offset, min(at, int(syntax.Offset)-1))
			}
			return nil, errorAt(r.lineAt(at), "invalid JSON: %v", err)
		}
		values = append(values, value)
	}
}

// jsonItems cuts out the elements of a top-level array, or of the array under
// the top-level key "items". The document is valid JSON.
func jsonItems(doc piece) (rest []byte, items []piece) {
	r := newJSONReader(doc)
	token, err := r.Token()
	for err == nil && token != json.Delim('[') && r.More() {
		if token, err = r.Token(); token == "items" {
			if token, err = r.Token(); token != json.Delim('[') {
				return nil, nil
			}
		} else if err == nil {
			_, err = r.skip()
		}
	}
	if err != nil || token != json.Delim('[') {
		return nil, nil
	}
	start := int(r.InputOffset())
	end := start
	for r.More() {
		item, err := r.skip()
		if err != nil {
			return nil, nil
		}
		items, end = append(items, item), int(r.InputOffset())
	}
	breaks := bytes.Repeat(newline, bytes.Count(doc.text[start:end], newline))
	return bytes.Join([][]byte{doc.text[:start], breaks, doc.text[end:]}, nil), items
}

// node reads the next value as the tree that YAML would give.
func (r *jsonReader) node(depth int) (*yaml.Node, error) {
	token, err := r.Token()
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: r.lineAt(int(r.InputOffset()))}
	if err != nil {
		return nil, errorAt(n.Line, "invalid JSON: %v", err)
	} else if depth > maxDepth {
		return nil, tooDeep(n.Line)
	}
	switch t := token.(type) {
	case string:
		n.Tag, n.Value, n.Style = tagString, t, yaml.DoubleQuotedStyle
	case json.Number:
		n.Tag, n.Value = tagFloat, t.String()
	case bool:
		n.Tag, n.Value = tagBool, fmt.Sprint(t)
	case json.Delim:
		if n.Kind = yaml.SequenceNode; t == '{' {
			n.Kind = yaml.MappingNode
		}
		for r.More() {
			child, err := r.node(depth + 1)
			if err != nil {
				return nil, err
			}
			n.Content = append(n.Content, child)
		}
		if _, err := r.Token(); err != nil {
			return nil, errorAt(n.Line, "invalid JSON: %v", err)
		}
	default:
		n.Tag, n.Value = tagNull, "null"
	}
	return n, nil
}
