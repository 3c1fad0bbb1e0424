package ztunnel

import "testing"

func TestReleaseOf(t *testing.T) {
	for version, want := range map[string]Release{
		"1.29.6": 29, "1.27.9-solo-fips": 27, "v1.28.0": 28, "1.30-dev": 30, "1.31.0-rc.0": 31, "1.26": 26, "1.9.0": 9,
		"": Newest, "unknown": Newest, "2.0.0": Newest, "11.27.0": Newest, "1.2700.0": Newest, "1.": Newest,
	} {
		if got := ReleaseOf(version); got != want {
			t.Errorf("%q is %v, want %v", version, got, want)
		}
	}
}
