package cmdutil

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/ambit-mesh/ambit/internal/base/sanitize"
)

// PrintableLines is Printable for a message that may have several indented lines.
func PrintableLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for i, line := range lines {
		lines[i] = sanitize.Printable(strings.ReplaceAll(line, "\t", "  "))
	}
	return strings.Join(lines, "\n")
}

// maxColumn keeps one long cell from being paid for in the padding of every other row.
const maxColumn = 200

// A Table prints aligned rows. Unlike a tabwriter it remembers its widths, so
// rows that come later line up with the earlier ones.
type Table struct {
	indent string
	widths []int
}

// Empty reports whether nothing has been written yet.
func (t *Table) Empty() bool { return t.widths == nil }

// Write prints rows, with each cell made printable and "<none>" for an empty one.
func (t *Table) Write(w io.Writer, rows [][]string) error {
	for _, row := range rows {
		for i := range row {
			row[i] = cmp.Or(sanitize.Printable(row[i]), "<none>")
			if i == len(t.widths) {
				t.widths = append(t.widths, 0)
			}
			if width := utf8.RuneCountInString(row[i]); width <= maxColumn {
				t.widths[i] = max(t.widths[i], width)
			}
		}
	}
	var b strings.Builder
	for _, row := range rows {
		b.WriteString(t.indent)
		for i, cell := range row {
			b.WriteString(cell)
			if i < len(row)-1 {
				b.WriteString(strings.Repeat(" ", max(t.widths[i]-utf8.RuneCountInString(cell), 0)+3))
			}
		}
		b.WriteByte('\n')
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// WriteDocument writes a value as "json" or "yaml". One of a stream is a single
// line of JSON, or YAML after a separator. Encoding again also evens out the
// whitespace that protojson varies on purpose.
func WriteDocument(w io.Writer, format string, value any, stream bool) error {
	if format == "yaml" {
		text, err := yaml.Marshal(value)
		if err != nil {
			return err
		}
		if stream {
			text = append([]byte("---\n"), text...)
		}
		_, err = w.Write(text)
		return err
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	if !stream {
		encoder.SetIndent("", "  ")
	}
	return encoder.Encode(value)
}

// A Page is text for a terminal. Whatever is put on it is made printable.
type Page struct{ bytes.Buffer }

// Line adds a line.
func (p *Page) Line(format string, args ...any) {
	p.WriteString(sanitize.Printable(fmt.Sprintf(format, args...)) + "\n")
}

// Gap starts a new paragraph.
func (p *Page) Gap() {
	if p.Len() > 0 {
		p.WriteByte('\n')
	}
}

// Table adds aligned rows.
func (p *Page) Table(indent string, rows [][]string) {
	_ = (&Table{indent: indent}).Write(p, rows) // a Buffer takes anything
}

// Print writes the page that text fills if the format is "text", and otherwise value.
func Print(w io.Writer, format string, value any, text func(*Page)) error {
	if format != "text" {
		return WriteDocument(w, format, value, false)
	}
	var p Page
	text(&p)
	_, err := p.WriteTo(w)
	return err
}

// Warnf writes one line to standard error.
func Warnf(cmd *cobra.Command, format string, args ...any) {
	cmd.PrintErrln("ambit:", sanitize.Printable(fmt.Sprintf(format, args...)))
}
