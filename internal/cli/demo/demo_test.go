package demo

import "testing"

func TestTheDashboardsAddressPassesItsHostCheck(t *testing.T) {
	for addr, want := range map[string]string{"[::]:80": "localhost:80", "0.0.0.0:80": "localhost:80", "[::1]:80": "[::1]:80"} {
		if got := browsable(addr); got != want {
			t.Errorf("%s: got %s, want %s", addr, got, want)
		}
	}
}
