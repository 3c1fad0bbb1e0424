package printable

import "testing"

func TestTextEscapesControlCharacters(t *testing.T) {
	if got, want := Text("café's\x1b[2J\n\u202e"), `café's\x1b[2J\n\u202e`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
