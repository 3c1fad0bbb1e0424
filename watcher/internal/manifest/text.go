package manifest

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

var (
	newline = []byte("\n")
	bom     = []byte("\ufeff")
)

// toUTF8 returns a file's text in UTF-8, with no byte order mark and with a
// line feed at the end of each line. It may overwrite data.
func toUTF8(data []byte) ([]byte, error) {
	if order, ok := utf16Order(data); ok {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewDecoder().Bytes(data)
		if err != nil || len(data)%2 != 0 {
			return nil, errorAt(1+bytes.Count(text, newline), "the UTF-16 text ends in the middle of a character")
		}
		data = text
	}
	out, line := data[:0], 1
	for rest := data; len(rest) > 0; line++ {
		end := bytes.IndexByte(rest, '\n') + 1
		if end == 0 {
			end = len(rest)
		}
		// Files joined with cat have a mark at the start of each part.
		text := bytes.TrimPrefix(rest[:end], bom)
		rest = rest[end:]
		if !utf8.Valid(text) {
			return nil, errorAt(line, "the text is neither UTF-8 nor UTF-16; save the file as UTF-8")
		}
		for i, b := range text {
			switch {
			case b == '\r':
				if next := text[i+1:]; len(next) == 0 || next[0] != '\n' && next[0] != '\r' {
					out = append(out, '\n')
					line++
				}
			case b < ' ' && b != '\n' && b != '\t':
				return nil, errorAt(line, "the text has the control character %U", b)
			default:
				out = append(out, b)
			}
		}
	}
	return out, nil
}

// utf16Order recognises UTF-16 by its mark, or by a first character in ASCII.
func utf16Order(data []byte) (unicode.Endianness, bool) {
	if len(data) < 2 {
		return unicode.BigEndian, false
	}
	a, b := data[0], data[1]
	if a == 0xff && b == 0xfe || a != 0 && b == 0 {
		return unicode.LittleEndian, true
	}
	return unicode.BigEndian, a == 0xfe && b == 0xff || a == 0 && b != 0
}
