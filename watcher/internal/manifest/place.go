package manifest

import (
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxPlaces bounds the fields of one object whose lines are kept.
const maxPlaces = 4096

// A place is the line of a field, such as "spec.rules[0].from".
type place struct {
	path, value string
	line        int
}

// LineOf returns the line of a field, or of the nearest one above it. With a value, it
// is that of the first field at or below the path which has the value, if there is one.
func (d *Document) LineOf(path, value string) int {
	line := d.Line
	for _, p := range d.places {
		if value != "" && p.value == value && isAtOrBelow(p.path, path) {
			return p.line
		} else if isAtOrBelow(path, p.path) {
			line = p.line
		}
	}
	return line
}

func isAtOrBelow(path, above string) bool {
	rest, ok := strings.CutPrefix(path, above)
	return ok && (rest == "" || above == "" || rest[0] == '.' || rest[0] == '[')
}

// notePlaces keeps the lines of the fields down to a depth.
func (d *Document) notePlaces(n *yaml.Node, path string, depth int) {
	for i, child := range n.Content {
		p := place{path: path + "[" + strconv.Itoa(i) + "]", value: child.Value, line: child.Line}
		if depth == 0 || len(d.places) == maxPlaces {
			return
		} else if n.Kind == yaml.MappingNode && i%2 == 0 {
			continue
		} else if n.Kind == yaml.MappingNode {
			key := n.Content[i-1]
			p.path, p.line = strings.TrimPrefix(path+"."+key.Value[:min(len(key.Value), 320)], "."), key.Line
		}
		if len(p.value) > 512 {
			p.value = ""
		}
		if p.path != "status" && p.path != "data" && p.path != "metadata.managedFields" {
			d.places = append(d.places, p)
			d.notePlaces(child, p.path, depth-1)
		}
	}
}
