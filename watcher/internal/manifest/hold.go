package manifest

import (
	"bytes"
	"unicode"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// maxPeek bounds the bytes of settling files that one look searches for names.
const maxPeek = 8 << 20

// A hold decides which removals wait for the files that one look found unsettled.
type hold struct {
	// replaced has the objects whose file was replaced by a rename.
	replaced map[fact.Key]bool
	settling []stamp
	// all makes every removal wait.
	all bool
	// words are those of the settling files, once they are needed.
	words map[string]bool
}

// keeps reports whether the removal of an object must wait. A rename counts at
// once, unless a settling file seems to be taking the object over.
func (h *hold) keeps(key fact.Key) bool {
	if h.all || !h.replaced[key] {
		return true
	}
	if h.words == nil {
		h.all = !h.peek()
	}
	return h.all || h.words[key.Name]
}

// peek collects the words, and reports whether it could. The files may be half
// written, so they are not parsed.
func (h *hold) peek() bool {
	h.words = map[string]bool{}
	var size int64
	for _, s := range h.settling {
		if size += s.info.Size(); size > maxPeek {
			return false
		}
		data, err := readFile(s)
		if err == nil {
			data, err = toUTF8(data)
		}
		if err != nil {
			return false
		}
		for word := range bytes.FieldsFuncSeq(data, func(r rune) bool {
			return r != '-' && r != '.' && !unicode.IsLetter(r) && !unicode.IsDigit(r)
		}) {
			h.words[string(word)] = true
		}
	}
	return true
}
