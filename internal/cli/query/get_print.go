package query

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"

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
	out              io.Writer
	kind             *kind
	format           string
	watch, noHeaders bool
	// bareNames leaves the namespace out of the format "name".
	bareNames bool
	view      *view
	table     cmdutil.Table
}

func (p *printer) isTable() bool { return p.format == "table" || p.format == "wide" }

func (p *printer) print(changes []change) error {
	if p.isTable() {
		return p.printTable(changes)
	} else if p.format == "name" {
		return p.printNames(changes)
	}
	objects := make([]json.RawMessage, len(changes))
	for i, c := range changes {
		encoded, err := protojson.Marshal(c.Message())
		if err != nil {
			return fmt.Errorf("printing %s %q: %w", p.kind.singular, c.Name, err)
		}
		objects[i] = withTextAddresses(encoded)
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

// addressFields matches the only fields that have bytes. No string can hold a bare quote.
var (
	addressFields = regexp.MustCompile(`("address":|"addresses":\s*\[)((?:,?\s*"[A-Za-z0-9+/=]+")+\s*\]|\s*"[A-Za-z0-9+/=]+")`)
	quoted        = regexp.MustCompile(`"[^"]+"`)
)

// withTextAddresses replaces the base64 of IP addresses in protobuf JSON.
func withTextAddresses(encoded []byte) []byte {
	return addressFields.ReplaceAllFunc(encoded, func(field []byte) []byte {
		parts := addressFields.FindSubmatch(field)
		return slices.Concat(parts[1], quoted.ReplaceAllFunc(parts[2], func(value []byte) []byte {
			var raw []byte
			_ = json.Unmarshal(value, &raw) // protojson wrote it
			return []byte(`"` + ipText(raw) + `"`)
		}))
	})
}

// printNames prints each as the commands take it.
func (p *printer) printNames(changes []change) error {
	var page cmdutil.Page
	for _, c := range changes {
		if o := objectOf(c.Resource); p.bareNames {
			page.Line("%s/%s", p.kind.singular, o.GetName())
		} else {
			page.Line("%s/%s/%s", p.kind.singular, o.GetNamespace(), o.GetName())
		}
	}
	_, err := page.WriteTo(p.out)
	return err
}

func (p *printer) printTable(changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	columns := p.kind.columns
	if p.format == "wide" {
		columns = slices.Concat(columns, p.kind.wide)
	}
	var rows [][]string
	add := func(event, namespace, name string, rest []string) {
		row := append([]string{fmt.Sprintf("%-*s", len(eventModified), event), namespace, name}, rest[:len(columns)]...)
		if !p.watch {
			row = row[1:]
		}
		rows = append(rows, row)
	}
	if p.table.Empty() && !p.noHeaders {
		add("EVENT", "NAMESPACE", "NAME", columns)
	}
	for _, c := range changes {
		o := objectOf(c.Resource)
		add(c.event, o.GetNamespace(), o.GetName(), p.kind.cells(c.Resource, p.view))
	}
	return p.table.Write(p.out, rows)
}
