package manifest

import (
	"bytes"
	"fmt"
	"regexp"
	"sort"
	"unicode"
	"unicode/utf8"
)

// slips finds what an editor or a web page leaves in YAML, unseen or unmeant: tabs in the
// indentation, code fences, and spaces other than ASCII's. A string may hold any of them.
var slips = regexp.MustCompile("(?m)^[ -]*\t[ \t]*|^ *(?:```|~~~)|[" + `\x{a0}\x{2000}-\x{200b}\x{202f}\x{3000}]+`)

// maxSlips bounds the search for the slip at fault to ten readings of a chunk.
const maxSlips = 511

// blameSlip returns the first slip whose repair changes what is wrong with a chunk,
// or nil. The YAML libraries name neither its cause nor always its line.
func (p *parser) blameSlip(c chunk) error {
	if c.json || len(c.text) > splitAbove {
		return nil
	}
	found := slips.FindAllIndex(c.text, maxSlips)
	if len(found) == 0 {
		return nil
	}
	faultWithout := func(repaired [][]int) string {
		trial, from := c, 0
		trial.text = nil
		for _, at := range repaired {
			repair, _ := describeSlip(c.text[at[0]:at[1]])
			trial.text, from = append(append(trial.text, c.text[from:at[0]]...), repair...), at[1]
		}
		trial.text = append(trial.text, c.text[from:]...)
		return fmt.Sprint((&parser{name: p.name, reader: p.reader, inspect: p.inspect}).readChunk(trial, &content{}))
	}
	fault := faultWithout(nil)
	i := sort.Search(len(found), func(i int) bool { return faultWithout(found[:i+1]) != fault })
	if i == len(found) {
		return nil
	}
	_, cause := describeSlip(c.text[found[i][0]:found[i][1]])
	return errorAt(c.lineAt(found[i][0]), "invalid YAML: %s", cause)
}

// describeSlip returns what was likely meant, and the cause for a message.
func describeSlip(slip []byte) (repair []byte, cause string) {
	switch last, _ := utf8.DecodeLastRune(slip); last {
	case '`', '~':
		return append(bytes.Clone(slip[:len(slip)-3]), '#'), "this line is a Markdown code fence; remove it"
	case ' ', '\t':
		return bytes.ReplaceAll(slip, []byte("\t"), []byte("  ")), "this line is indented with a tab; use spaces"
	default:
		return bytes.Repeat([]byte(" "), utf8.RuneCount(slip)-bytes.Count(slip, []byte("\u200b"))), oddSpace(last)
	}
}

// oddSpace describes a space other than ASCII's, and returns "" for any other character.
func oddSpace(r rune) string {
	name := "an unusual space"
	switch {
	case r == '\u00a0', r == '\u2007', r == '\u202f':
		name = "a no-break space"
	case r == '\u200b':
		return "this line has a zero-width space (U+200B); remove it"
	case r == ' ' || !unicode.Is(unicode.Zs, r):
		return ""
	}
	return fmt.Sprintf("this line has %s (%U); type a plain space in its place", name, r)
}
