package cli

import (
	"cmp"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"
)

// printable escapes whatever a terminal would not show as text.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// printableLines is printable for a message that may have several indented lines.
func printableLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for i, line := range lines {
		lines[i] = printable(strings.ReplaceAll(line, "\t", "  "))
	}
	return strings.Join(lines, "\n")
}

// A table prints aligned rows. Unlike a tabwriter it remembers its widths, so
// rows that come later line up with the earlier ones.
type table struct {
	widths []int
}

// write prints rows, with each cell made printable and "<none>" for an empty one.
func (t *table) write(w io.Writer, rows [][]string) error {
	for _, row := range rows {
		for i := range row {
			row[i] = cmp.Or(printable(row[i]), "<none>")
			if i == len(t.widths) {
				t.widths = append(t.widths, 0)
			}
			t.widths[i] = max(t.widths[i], utf8.RuneCountInString(row[i]))
		}
	}
	var b strings.Builder
	for _, row := range rows {
		for i, cell := range row {
			b.WriteString(cell)
			if i < len(row)-1 {
				b.WriteString(strings.Repeat(" ", t.widths[i]-utf8.RuneCountInString(cell)+3))
			}
		}
		b.WriteByte('\n')
	}
	_, err := io.WriteString(w, b.String())
	return err
}
