// Package sanitize makes text from users and peers safe to pass on.
package sanitize

import (
	"strconv"
	"strings"
)

// Printable escapes whatever a terminal would not show as text.
func Printable(text string) string {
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

// UTF8 replaces the bytes that protobuf would refuse to encode in a string.
func UTF8(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
