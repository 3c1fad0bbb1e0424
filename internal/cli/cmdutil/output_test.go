package cmdutil

import (
	"strings"
	"testing"
)

func TestALongCellWidensOnlyItsOwnRow(t *testing.T) {
	long := strings.Repeat("80,", 1000)
	var p Page
	p.Table("", [][]string{{"PORTS", "NAME"}, {long, "a"}, {"80", "b"}})
	if want := "PORTS   NAME\n" + long + "   a\n80      b\n"; p.String() != want {
		t.Errorf("got %q, want %q", p.String(), want)
	}
}
