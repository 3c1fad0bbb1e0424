package wire

import (
	"bytes"
	"testing"
)

func TestTheVersionsOfARequestAreBounded(t *testing.T) {
	entry := []byte{requestVersions<<3 | 2, 0}
	for n, wantErr := range map[int]bool{maxListed: false, maxListed + 1: true} {
		if err := new(Request).Parse(bytes.Repeat(entry, n)); (err != nil) != wantErr {
			t.Errorf("%d versions: %v", n, err)
		}
	}
}
