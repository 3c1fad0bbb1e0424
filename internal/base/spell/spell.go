// Package spell finds the name that a misspelt one was meant to be.
package spell

import (
	"slices"
	"strings"
)

// Distance counts the edits between two names, whatever their case. A swap of
// neighbours is one edit. Only the first 64 bytes count.
func Distance(a, b string) int {
	a, b = strings.ToLower(a), strings.ToLower(b)
	a, b = a[:min(len(a), 64)], b[:min(len(b), 64)]
	var before, last, row [65]int
	for j := range last {
		last[j] = j
	}
	for i := range len(a) {
		row[0] = i + 1
		for j := range len(b) {
			cost := 1
			if a[i] == b[j] {
				cost = 0
			}
			row[j+1] = min(last[j]+cost, last[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], before[j-1]+1)
			}
		}
		before, last = last, row
	}
	return last[len(b)]
}

// Nearest returns the first of the names that are closest to word.
func Nearest(word string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	return slices.MinFunc(names, func(a, b string) int { return Distance(word, a) - Distance(word, b) })
}

// Near returns the name that word is at most two edits away from, or "". Case,
// "_" and "-" do not count.
func Near(word string, names []string) string {
	word = strings.NewReplacer("_", "", "-", "").Replace(word)
	if name := Nearest(word, names); Distance(word, name) <= 2 {
		return name
	}
	return ""
}
