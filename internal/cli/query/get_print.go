package query

import (
	"encoding/json"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

// The types of watch event, as kubectl names them.
const (
	eventAdded    = "ADDED"
	eventModified = "MODIFIED"
	eventDeleted  = "DELETED"
)

type change struct {
	event string
	client.Resource
}

// A printer writes the output of get.
type printer struct {
	out    io.Writer
	kind   kind
	format string
	watch  bool
	table  cmdutil.Table
}

func (p *printer) print(changes []change) error {
	if p.format == "table" {
		return p.printTable(changes)
	}
	objects := make([]json.RawMessage, len(changes))
	for i, c := range changes {
		var err error
		if objects[i], err = protojson.Marshal(c.Message()); err != nil {
			return fmt.Errorf("printing %s %q: %w", p.kind.singular, c.Name, err)
		}
	}
	if !p.watch {
		return cmdutil.WriteDocument(p.out, p.format, objects, false)
	}
	for i, c := range changes {
		event := struct {
			Type   string          `json:"type"`
			Object json.RawMessage `json:"object"`
		}{c.event, objects[i]}
		if err := cmdutil.WriteDocument(p.out, p.format, event, true); err != nil {
			return err
		}
	}
	return nil
}

func (p *printer) printTable(changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	var rows [][]string
	add := func(event, namespace, name string, rest []string) {
		row := append([]string{fmt.Sprintf("%-*s", len(eventModified), event), namespace, name}, rest...)
		if !p.watch {
			row = row[1:]
		}
		rows = append(rows, row)
	}
	if p.table.Empty() {
		add("EVENT", "NAMESPACE", "NAME", p.kind.columns)
	}
	for _, c := range changes {
		o := objectOf(c.Resource)
		add(c.event, o.GetNamespace(), o.GetName(), p.kind.cells(c.Resource))
	}
	return p.table.Write(p.out, rows)
}
