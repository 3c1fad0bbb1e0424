package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	newline     = []byte("\n")
	errTooLarge = fmt.Errorf("the file is larger than the limit of %d GiB", maxFileSize>>30)
)

// readText reads a stream of about size bytes as UTF-8 whose lines end in a line feed.
func readText(r io.Reader, size int64) ([]byte, error) {
	if size > maxFileSize {
		return nil, errTooLarge
	}
	buf := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	decoded := transform.NewReader(r, transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator))
	_, err := buf.ReadFrom(io.LimitReader(decoded, maxFileSize+1))
	text := buf.Bytes()
	if len(text) > maxFileSize {
		return nil, errTooLarge
	}
	// Kubernetes' document reader knows neither a lone carriage return, nor the marks in files joined with cat.
	for _, lineEnd := range []string{"\r\n", "\r", "\n\ufeff"} {
		if bytes.Contains(text, []byte(lineEnd)) { // which saves a copy
			text = bytes.ReplaceAll(text, []byte(lineEnd), newline)
		}
	}
	if errors.Is(err, encoding.ErrInvalidUTF8) {
		return nil, errorAt(1+bytes.Count(text, newline), "the text is not UTF-8; save the file as UTF-8")
	}
	return text, err
}
