// Package printable makes other people's text safe to write to a terminal.
package printable

import (
	"strconv"
	"strings"
)

// Text escapes, as Go would, whatever a terminal would not show as text on one line.
func Text(text string) string {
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
